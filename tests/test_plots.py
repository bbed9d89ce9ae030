import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import draws
from conformal import (
    Boxes,
    Calibrator,
    DriftMonitor,
    ForecastCalibrator,
    Intervals,
    JointCalibrator,
    ListFilter,
    PredictionSets,
    VennAbers,
    plots,
)
from long_frames import H, Series
from problems import problem


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    yield figure.subplots()
    figure.draw_without_rendering()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_intervals_that_are_infinite_or_empty(ax):
    result = Intervals([0, -np.inf, 3], [2, np.inf, 1])
    assert plots.intervals(result, [1, 9, 2], ax=ax) is ax
    assert legend(ax) == ["interval", "infinite", "empty", "covered (66.7%)", "missed"]
    assert ax.collections[1].get_segments()[0][:, 1].tolist() == list(ax.get_ylim())


def test_intervals_over_dates(ax):
    days = pd.date_range("2024", periods=60, name="day")
    plots.intervals(Intervals(np.zeros(60), np.ones(60)), x=days, ax=ax)
    assert ax.get_xlabel() == "day"
    assert "Feb" in [label.get_text() for label in ax.get_xticklabels()]


def test_set_sizes(ax):
    plots.set_sizes(PredictionSets(np.tri(4, 3, -1, bool)[[0, 1, 1, 3]]), ax=ax)
    assert [bar.get_height() for bar in ax.patches] == [0.25, 0.5, 0, 0.25]


@pytest.mark.filterwarnings("ignore:.*not the confidence level")
def test_the_coverage_curve_is_that_of_predict(ax, rng):
    probs, y = problem("aps", rng, 398)
    calibrator = Calibrator("aps").fit(probs[:199], y[:199])
    alphas, covered = (
        plots.coverage_curve(calibrator, probs[199:], y[199:], ax=ax).lines[1].get_data()
    )
    expected = [calibrator.predict(probs[199:], alpha=a).contains(y[199:]).mean() for a in alphas]
    assert covered == pytest.approx(expected)


def test_many_long_labels(ax):
    labels = [f"$\\broken{{ a very long label, number {i}$" for i in range(100)]
    mask = np.eye(100, dtype=bool) & (np.arange(100) != 42)
    plots.coverage_by(PredictionSets(mask, labels, alpha=0.1), labels, ax=ax)
    assert ax.get_yticklabels()[0].get_text().endswith("number 42$ (1)")
    assert ax.get_ylabel() == "worst 25 of 100 classes (rows)"


def test_accuracy_against_rejection(ax):
    plots.accuracy_reject([0.9, 0.5, 0.1, 0.1], [1, 1, 0, 1], threshold=0.3, ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[0.75, 1], [0.5, 1], [0, 0.75]]
    assert ax.collections[0].get_offsets().tolist() == [[0.5, 1]]


def test_rolling_coverage(ax):
    plots.rolling_coverage([1, 0, 0, 1], window=2, label="aci", ax=ax)
    assert ax.lines[1].get_ydata().tolist() == [0.5, 0, 0.5]
    assert legend(ax) == ["target", "aci: 50.0%"]


def test_boxes(ax):
    result = Boxes([[0, 0, 9, 9], [-np.inf, -np.inf, np.inf, np.inf]], [[2, 2, 7, 7], [5, 5, 4, 4]])
    plots.boxes(result, [[1, 1, 10, 8], [3, 3, 4, 4]], ax=ax)
    assert legend(ax) == ["outer (infinite)", "inner", "true", "missed"]
    assert len(ax.patches) == 5
    assert ax.yaxis_inverted()


@pytest.mark.parametrize("renamed", [False, True])
def test_a_fan(ax, rng, renamed):
    series = Series(rng)
    calibrator = ForecastCalibrator([0.2, 0.05]).fit(series.backtest())
    bands = calibrator.predict(series.forecasts(18, 28, 30).drop(columns="y"))
    own, history = bands.query("unique_id == 's3' and cutoff == 30"), series.actuals(*range(99))
    if renamed:
        days = pd.date_range("2024", periods=99, tz="UTC")
        names = {"unique_id": "shop", "ds": "day", "cutoff": "made", "forecast": "ets", "y": "sold"}
        bands = bands.assign(ds=days[bands.ds], cutoff=days[bands.cutoff])
        bands, history = (
            pl.from_pandas(frame.sample(frac=1, random_state=0).rename(columns=names))
            for frame in (bands, history.assign(ds=days[history.ds]))
        )
    assert plots.fan(bands, "s3", history=history, ax=ax) is ax
    assert legend(ax) == ["actual", "95%", "80%", "forecast"]
    actual, latest, _ = ax.lines  # the origin between them overlaps the latest
    np.testing.assert_array_equal(actual.get_ydata(), series.values[3, : 31 + H])
    np.testing.assert_array_equal(latest.get_ydata(), own.forecast)
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {*own["lo-95"], *own["hi-95"]}


def test_the_share_kept_falls_as_the_promise_rises(ax, rng):
    lists = draws.lists(rng, 300)
    fitted = ListFilter(0.12, max_false=0).fit(**lists)
    (line,) = plots.share_kept(fitted, **lists, label="claims", ax=ax).lines
    assert (np.diff(line.get_ydata()) >= 0).all()
    dot = line.get_xydata()[line.get_markevery()]
    np.testing.assert_allclose(
        dot, [[0.88, np.mean([k.mean() for k in fitted.predict(lists["scores"])])]]
    )
    assert legend(ax) == ["claims"]


@pytest.mark.parametrize("shape", ["box", "ellipsoid"])
def test_the_outline_of_a_region_is_its_boundary(ax, rng, shape):
    rows = draws.outputs(rng, 200)
    result = JointCalibrator(shape=shape).fit(**rows).predict(rows["y_pred"])
    outline = plots.region(result, rows["y_true"], ax=ax).lines[0].get_xydata()
    first = result[[0] * len(outline)]
    assert first.contains(rows["y_pred"][0] + 0.999 * outline).all()
    beyond = first.contains(rows["y_pred"][0] + 1.001 * outline)
    assert not beyond.reshape(len(outline), -1).all(axis=1).any()
    n_inside = result.contains(rows["y_true"]).reshape(200, -1).all(axis=1).sum()
    assert len(ax.collections[0].get_offsets()) == n_inside
    with pytest.raises(ValueError, match="two of the 2 outputs"):
        plots.region(result, outputs=(0, 2))


def test_a_fan_of_one_of_several_models(ax, rng):
    rows = Series(rng).forecasts(0, 6, 12, 18).assign(shop=1, ets=lambda f: 1.1 * f.forecast)
    calibrator = ForecastCalibrator(series=["shop", "unique_id"], forecast=["forecast", "ets"])
    bands = calibrator.fit(rows[rows.cutoff < 18]).predict(rows[rows.cutoff == 18])
    plots.fan(bands, (1, "s0"), forecast="ets", ax=ax)
    drawn = set(ax.collections[0].get_paths()[0].vertices[:, 1])
    assert drawn == {*bands["ets-lo-90"][:H], *bands["ets-hi-90"][:H]}


def test_a_fan_of_one_side_and_of_what_is_not_there(ax, rng):
    series = Series(rng)
    bands = ForecastCalibrator(side="upper").fit(series.backtest()).predict(series.forecasts(18))
    plots.fan(bands, "s0", ax=ax)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].min() == ax.get_ylim()[0]
    with pytest.raises(ValueError, match=r"no series 'x'\. Its unique_id are 's0'"):
        plots.fan(bands, "x")
    models = bands.drop(columns="y").rename(columns={"forecast": "ets"}).assign(naive=1.0)
    assert not plots.fan(models, "s0", ax=Figure().subplots()).lines
    (line,) = plots.fan(models, "s0", forecast="ets", ax=Figure().subplots()).lines
    np.testing.assert_array_equal(line.get_ydata(), models.ets[:H])
    with pytest.raises(ValueError, match="Pass what predict or issue returns"):
        plots.fan(series.backtest(), "s0")


def test_reliability(ax):
    x, y = np.repeat([0, 1], 100), np.r_[np.arange(100) < 20, np.arange(100) < 90]
    result = VennAbers().fit(x, y).predict(x)
    assert plots.reliability(result, ~y, ax=ax) is ax
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0.2, 0.8], [0.9, 0.1]], atol=0.01)
    both = VennAbers(classes=["no", "yes"]).fit(np.c_[-x, x], np.where(y, "yes", "no"))
    plots.reliability(both.predict(np.c_[-x, x]), np.where(y, "yes", "no"), ax=ax)
    np.testing.assert_allclose(ax.lines[3].get_xydata(), [[0.8, 0.8], [0.9, 0.9]], atol=0.01)


def test_drift(ax, rng):
    monitor = DriftMonitor().fit(rng.normal(size=200)).update(rng.normal(2, size=200))
    assert plots.drift(monitor, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), monitor.log_evidence_)
    assert legend(ax) == ["evidence", "alarm level", f"alarm at row {monitor.alarm_at_}"]
