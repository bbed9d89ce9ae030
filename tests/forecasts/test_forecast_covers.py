"""Totals, paths, the model's own spread, and groups.

After three windows the scales improve faster than the pools learn of it, so a short stream covers
a little too much. At 90%, the checks allow 88% to 94%.
"""

import pickle

import numpy as np
import pandas as pd
import pytest

import conformal
from conformal import ConformalWarning, ForecastCalibrator
from conformal.calibrators._forecast import pools
from long_frames import H, Series, covered, ends

START = 3 * H
NOISES = {
    "independent": lambda rng, n: rng.standard_t(5, (n, 10, H)),
    "persistent": lambda rng, n: rng.normal(size=(n, 10, H)).cumsum(axis=2),
    "skewed": lambda rng, n: rng.exponential(size=(n, 10, H)) ** 2 - 2,
}


def windows(rng, noise="independent", n=2000):
    series = Series(rng, n, noise=np.c_[np.zeros(n), NOISES[noise](rng, n).reshape(n, -1)])
    return series.forecasts(*range(0, 7 * H, H))


def replayed(rows, **options):
    calibrator = ForecastCalibrator(**options).fit(rows[rows.cutoff < START])
    later = rows[rows.cutoff >= START]
    return calibrator.update(later).issue(later), calibrator


def is_near(coverage):
    return np.all((coverage > 0.88) & (coverage < 0.94))


def totals_inside(bands):
    return covered(bands.assign(y=bands.groupby(["unique_id", "cutoff"]).y.cumsum()))


def paths_inside(bands):
    return covered(bands).groupby([bands.unique_id, bands.cutoff]).all()


@pytest.mark.parametrize("side", ["both", "upper"])
@pytest.mark.parametrize("noise", NOISES)
def test_totals_are_covered_at_each_step(rng, noise, side):
    bands, calibrator = replayed(windows(rng, noise), cover="total", side=side)
    by_step = totals_inside(bands).groupby(bands.ds - bands.cutoff).mean()
    by_horizon = calibrator.report().by_horizon
    np.testing.assert_allclose(by_horizon.coverage, by_step)
    if (noise, side) == ("skewed", "both"):  # the lower end is cautious at a hard edge
        assert is_near(1 - 2 * by_horizon.above)
        assert (by_horizon.below < 0.05).all()
    else:
        assert is_near(by_step)


@pytest.mark.parametrize("side", ["both", "upper"])
@pytest.mark.parametrize("noise", NOISES)
def test_paths_are_covered_whole(rng, noise, side):
    bands, calibrator = replayed(windows(rng, noise), cover="path", side=side)
    assert is_near(paths_inside(bands).mean())
    by_level = calibrator.report().by_level
    assert (by_level.n[0], by_level.coverage[0]) == (8000, paths_inside(bands).mean())


def test_the_check_fails_if_a_path_is_judged_by_its_first_step(rng, monkeypatch):
    largest = pools._largest
    monkeypatch.setattr(pools, "_largest", lambda s, shape, side: largest(s[:, :1], shape, side))
    assert paths_inside(replayed(windows(rng), cover="path")[0]).mean() < 0.8


def test_totals_and_paths_cost_less_than_working_them_out_by_hand(rng):
    def width(rows, **options):
        bands = replayed(rows, **options)[0]
        return ((bands["hi-" + bands.columns[-1][3:]] - bands.forecast) / bands.forecast).to_numpy()

    rows = windows(rng, n=500)
    stock = width(rows, cover="total", side="upper")[H - 1 :: H] - (H - 1)
    assert stock.mean() < 0.6 * H * width(rows, side="upper").mean()
    rows = windows(rng, "persistent", 500)
    assert width(rows, cover="path").mean() < 0.92 * width(rows, alpha=0.1 / H).mean()


@pytest.mark.parametrize("cover", ["total", "path"])
@pytest.mark.parametrize(("n_series", "n_windows"), [(1, 40), (10, 3), (200, 1)])
def test_small_backtests_cover_totals_and_paths(rng, cover, n_series, n_windows):
    inside, judge = [], totals_inside if cover == "total" else paths_inside
    for _ in range(60 if n_series < 200 else 8):
        series = Series(rng, n_series, noise=rng.normal(size=(n_series, H * n_windows + 130)))
        calibrator = ForecastCalibrator(cover=cover)
        calibrator.fit(series.forecasts(*range(0, H * n_windows, H)))
        bands = calibrator.predict(series.forecasts(H * n_windows))
        # The interval is the same for any noise that follows, so judge it on twenty draws.
        later = series.forecasts(*range(H * n_windows, H * (n_windows + 20), H))
        later[["lo-90", "hi-90"]] = np.tile(ends(bands), (20, 1))
        inside.append(judge(later).mean())
    # The halves of a lone window get a margin, which suits errors that persist.
    assert 0.87 < np.mean(inside) < (0.99 if n_windows == 1 else 0.97)


def test_a_longer_lead_time_never_needs_less_stock(rng):
    rows = windows(rng, n=300).assign(forecast=0.01, y=lambda f: rng.poisson(0.02, len(f)))
    bands, _ = replayed(rows, cover="total", side="upper", bounds=(0, None))
    assert (np.diff(bands["hi-90"].to_numpy().reshape(-1, H)) >= 0).all()


def test_bounds_describe_one_step_of_a_total(rng):
    rows = windows(rng, n=300).assign(forecast=0.9, y=lambda f: 1 * (rng.random(len(f)) < 0.9))
    bands, _ = replayed(rows, cover="total", bounds=(0, 1), integer=True)
    np.testing.assert_array_equal(bands["hi-90"], bands.ds - bands.cutoff)
    assert totals_inside(bands).mean() > 0.9


@pytest.mark.parametrize(("cover", "n_judged"), [("total", 2 * 30), ("path", 0)])
def test_a_total_or_a_path_waits_for_all_its_actuals(rng, cover, n_judged):
    series = Series(rng)
    calibrator = ForecastCalibrator(cover=cover).fit(series.backtest())
    calibrator.issue(series.forecasts(START))
    calibrator.update(series.actuals(19, 20, 22, 23, 24))
    assert calibrator.report().by_level.n.sum() == n_judged
    by_level = calibrator.update(series.actuals(21)).report().by_level
    assert by_level.n[0] == (30 if cover == "path" else 30 * H)


def test_a_total_with_a_skipped_step_is_refused(rng):
    series = Series(rng)
    calibrator = ForecastCalibrator(cover="total").fit(series.backtest())
    with pytest.raises(ValueError, match="follows a skipped one"):
        calibrator.predict(series.forecasts(START).query("ds != 20"))


def with_hard_days(rng, n=1000):
    rows = windows(rng, n=n)
    spread = np.where(rng.random(len(rows)) < 0.1, 5, 1) * rows.forecast / 20
    rows["y"] = rows.forecast + spread * rng.normal(size=len(rows))
    return rows.assign(spread=spread, kind=np.where(spread > rows.forecast / 10, "hard", "easy"))


@pytest.mark.parametrize("options", [{"scale": "spread"}, {"groups": "kind"}], ids=str)
def test_hard_days_are_covered_once_they_are_named(rng, options):
    rows = with_hard_days(rng, 2000)
    by_kind = covered(bands := replayed(rows, **options)[0]).groupby(bands.kind).mean()
    assert is_near(by_kind)
    assert covered(replayed(rows)[0])[bands.kind == "hard"].mean() < 0.6


def test_a_pair_of_quantiles_is_a_spread_in_any_unit(rng):
    rows = with_hard_days(rng, 50)
    rows = rows.assign(low=rows.forecast - 2 * rows.spread, high=rows.forecast + 2 * rows.spread)
    found, expected = (replayed(rows, scale=s)[0] for s in (["low", "high"], "spread"))
    np.testing.assert_allclose(ends(found), ends(expected), 1e-6)
    with pytest.raises(ValueError, match="a lower and then an upper quantile"):
        replayed(rows, scale=["high", "low"])
    with pytest.warns(ConformalWarning, match="spread of zero"):
        bands, _ = replayed(rows.assign(spread=rows.spread.mask(rows.ds == 20, 0)), scale="spread")
    assert (np.diff(ends(bands)) > 0).all()


def test_groups_have_lines_in_the_report_and_must_be_known(rng):
    rows = with_hard_days(rng, 100)
    bands, calibrator = replayed(rows, groups="kind")
    by_group = calibrator.report().by_group.set_index("group")
    np.testing.assert_allclose(by_group.coverage, covered(bands).groupby(bands.kind).mean())
    with pytest.raises(ValueError, match=r"group that the backtest did not have.*'easy', 'hard'"):
        calibrator.predict(rows[rows.cutoff == 6 * H].assign(kind="odd"))
    with pytest.raises(ValueError, match="a path in several groups"):
        replayed(rows, groups="kind", cover="path")
    with pytest.warns(ConformalWarning, match="'rare'"):
        replayed(rows.assign(kind=rows.kind.mask(rows.index < 3, "rare")), groups="kind")


@pytest.mark.parametrize("cover", ["step", "total", "path"])
def test_evaluate_measures_what_is_covered(rng, cover):
    rows = windows(rng, n=200)
    bands, _ = replayed(rows, cover=cover)
    calibrator = ForecastCalibrator(cover=cover).fit(rows[rows.cutoff < START])
    report = calibrator.evaluate(later := rows[rows.cutoff >= START])
    judge = {"step": covered, "total": totals_inside, "path": paths_inside}[cover]
    assert report.measured == pytest.approx(judge(bands).mean())
    assert report.consistent
    assert not calibrator.evaluate(later.assign(y=later.y * 1.5)).consistent


@pytest.mark.parametrize("cover", ["step", "total", "path"])
@pytest.mark.parametrize("keys", [["shop", "unique_id"], None], ids=str)
def test_every_option_at_once_resumes_identically(rng, cover, keys, tmp_path):
    rows = Series(rng, 30 if keys else 1, 200).forecasts(*range(0, 190, H))
    rows = rows.assign(shop=7, other=1.02 * rows.forecast, spread=rng.uniform(1, 2, len(rows)))
    rows["kind"] = rows.cutoff // H % 2
    calibrator = ForecastCalibrator(
        [0.5, 0.2],
        series=keys,
        forecast=["forecast", "other"],
        cover=cover,
        scale="spread",
        groups="kind",
    ).fit(rows[rows.cutoff < 120])
    calibrator.update(rows[rows.ds < 155]).issue(rows[rows.cutoff.between(120, 150)])
    calibrator.save(tmp_path / "saved")
    twins = conformal.load(tmp_path / "saved"), pickle.loads(pickle.dumps(calibrator))
    expected = calibrator.update(rows).issue(rows[rows.cutoff > 150])
    for twin in twins:
        bands = twin.update(rows).issue(rows[rows.cutoff > 150])
        pd.testing.assert_frame_equal(bands, expected, check_exact=True)
        assert repr(twin.report()) == repr(calibrator.report())
