import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from conformal import ConformalWarning, ForecastCalibrator, NotFittedError
from long_frames import H, Series, ends

TIMES = {
    "month ends": pd.date_range("2020-01-31", periods=120, freq="ME"),
    "periods": pd.period_range("2020-01", periods=120, freq="M"),
    "hours as the clocks go back": pd.date_range(
        "2021-10-30 06:00", periods=120, freq="h", tz="Europe/Berlin"
    ),
    "working days": pd.bdate_range("2020", periods=120),
    "Python's dates": pd.Index(pd.date_range("2020", periods=120).date),
    "months as 202401": pd.period_range("2020-01", periods=120, freq="M")
    .strftime("%Y%m")
    .astype(int),
    "days as 20240131": pd.date_range("2020-02-10", periods=120).strftime("%Y%m%d").astype(int),
    "weeks": pd.date_range("2020", periods=120, freq="W"),
    "quarters": pd.date_range("2020", periods=120, freq="QS"),
    "timestamps as objects": pd.date_range("2020", periods=120).astype(object),
    "tens": pd.Index(10 * np.arange(120)),
    "uneven numbers": pd.Index(np.arange(120) ** 2),
}


def dated(frame, name):
    return frame.assign(**{c: TIMES[name][frame[c]] for c in ("ds", "cutoff") if c in frame})


def story(series, change=lambda frame: frame, /, **options):
    """Fit, stream, and return the last bands and the report."""
    calibrator = ForecastCalibrator(**options).fit(change(series.backtest()))
    for origin in range(3 * H, 4 * H + 2):
        calibrator.update(change(series.actuals(origin)))
        bands = calibrator.issue(change(series.forecasts(origin)))
    return bands, calibrator.report()


@pytest.fixture
def series(rng):
    return Series(rng)


@pytest.fixture
def fitted(series):
    return ForecastCalibrator().fit(series.backtest())


@pytest.mark.parametrize("name", TIMES)
def test_every_calendar_gives_the_same(series, name):
    bands, _ = story(series, lambda frame: dated(frame, name))
    np.testing.assert_array_equal(ends(bands), ends(story(series)[0]))


@pytest.mark.parametrize(
    "change",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({"unique_id": "category"}),
        lambda frame: pl.from_pandas(frame.astype({"unique_id": "category"})),
        lambda frame: pa.table(frame.astype({"unique_id": "category"})),
        lambda frame: frame.set_index([c for c in ("unique_id", "cutoff") if c in frame]),
        lambda frame: frame.rename(columns=lambda name: f" {name.upper()}"),
        lambda frame: frame.drop(columns="cutoff") if len(frame) == 30 * H else frame,
    ],
)
def test_every_form_gives_the_same(series, change):
    (bands, report), (expected, plain) = story(series, change), story(series)
    assert type(bands) is type(report.by_level) is type(change(expected))
    np.testing.assert_array_equal(ends(bands), ends(expected))
    assert repr(report) == repr(plain)


def test_shuffled_rows_keep_their_places_and_index(series):
    bands, _ = story(series, lambda frame: frame.sample(frac=1, random_state=0))
    assert not bands.index.is_monotonic_increasing
    pd.testing.assert_frame_equal(bands.sort_index(), story(series)[0])


def test_columns_may_have_other_names(series):
    names = {"unique_id": "shop", "ds": "day", "cutoff": "made", "y": "sold", "forecast": "ets"}
    options = dict(
        zip(["series", "time", "origin", "target", "forecast"], names.values(), strict=True)
    )
    bands, _ = story(series, lambda frame: frame.rename(columns=names), **options)
    np.testing.assert_array_equal(ends(bands), ends(story(series)[0]))


@pytest.mark.parametrize("name", [name for name in TIMES if name != "uneven numbers"])
def test_skipped_periods_count_as_steps(rng, name):
    steps = rng.normal(size=(30, 4, H)).cumsum(axis=2).reshape(30, -1)
    series = Series(rng, noise=np.c_[np.zeros(30), steps])
    backtest, future = (dated(f, name) for f in (series.backtest(), series.forecasts(3 * H)))
    step, calibrator = np.tile(np.arange(1, H + 1), 30), ForecastCalibrator().fit(backtest)
    whole = ends(calibrator.predict(future))
    for kept in [1, 6], [5, 6], [4]:
        rows = np.isin(step, kept)
        np.testing.assert_array_equal(ends(calibrator.predict(future[rows])), whole[rows])
    first_and_last = ForecastCalibrator().fit(backtest[np.isin(np.tile(step, 3), [1, 2, 6])])
    assert first_and_last.horizons_.tolist() == [1, 2, 6]
    with pytest.raises(ValueError, match=r"beyond the backtest's.*1, 2, 6"):
        first_and_last.predict(future[step == 4])


def test_uneven_times_that_lack_their_first_steps_get_a_warning(series):
    times = np.cumsum(np.tile([100, 131, 177, 113, 159], 10))
    backtest, future = (
        frame.assign(ds=times[frame.ds], cutoff=times[frame.cutoff])
        for frame in (series.backtest(), series.forecasts(3 * H))
    )
    with pytest.warns(ConformalWarning, match="lack their first steps"):
        ForecastCalibrator().fit(backtest).predict(future[future.ds > times[3 * H + 3]])


def test_a_filtered_frame_without_origins_gets_a_warning(fitted, series):
    future = series.forecasts(3 * H).drop(columns="cutoff")
    fitted.predict(future[future.ds <= 3 * H + 2])
    with pytest.warns(ConformalWarning, match="start some steps after the latest actual"):
        fitted.predict(future[future.ds == 4 * H])


def test_a_holiday_is_no_step(series):
    days = TIMES["working days"].delete([9, 22])
    bands, _ = story(
        series, lambda f: f.assign(**{c: days[f[c]] for c in ("ds", "cutoff") if c in f})
    )
    np.testing.assert_array_equal(ends(bands), ends(story(series)[0]))


def test_first_working_days_that_may_be_steps_get_a_warning(series):
    calibrator = ForecastCalibrator().fit(dated(series.backtest(), "working days"))
    steps_3_to_8 = series.forecasts(3 * H + 2).assign(cutoff=3 * H)
    with pytest.warns(ConformalWarning, match="taken for holidays"):
        calibrator.predict(dated(steps_3_to_8, "working days"))


def test_nights_and_weekends_are_no_steps_of_opening_hours(rng):
    hours = pd.date_range("2024-01-01 09:00", periods=80, freq="bh")
    rows = pd.DataFrame({"ds": hours[1:41], "cutoff": hours[:40:8].repeat(8), "forecast": 9.0})
    rows["y"] = rng.normal(9, size=40)
    calibrator = ForecastCalibrator(series=None).fit(rows[:32])
    assert calibrator.horizons_.tolist() == list(range(1, 9))
    assert len(calibrator.predict(rows[32:])) == 8


def test_weekly_forecasts_are_refused_by_a_daily_calibrator(series):
    calibrator = ForecastCalibrator().fit(dated(series.backtest(), "timestamps as objects"))
    with pytest.raises(ValueError, match="beyond the backtest's"):
        calibrator.predict(dated(series.forecasts(3 * H), "weeks"))


@pytest.mark.parametrize("cover", ["step", "total", "path"])
@pytest.mark.parametrize(("day", "hours"), [("2024-10-27", 25), ("2024-03-31", 23)])
def test_a_day_ahead_job_survives_a_change_of_the_clocks(rng, day, hours, cover):
    start = pd.Timestamp(day) - pd.Timedelta(days=40)
    times = pd.date_range(start, periods=24 * 44, freq="h", tz="Europe/Berlin")[:-24]
    rows = pd.DataFrame({"ds": times, "cutoff": times.normalize() - pd.Timedelta(hours=1)})
    rows = rows.assign(forecast=100.0, y=rng.normal(100, size=len(rows)))
    calibrator = ForecastCalibrator(series=None, cover=cover).fit(rows[rows.ds < day])
    later = rows[rows.ds >= day]
    bands = calibrator.update(later).issue(later)
    that_day = bands[bands.cutoff == bands.cutoff.min()]
    assert len(that_day) == hours
    centre = that_day.forecast.cumsum() if cover == "total" else that_day.forecast
    assert ((that_day["hi-90"] - centre).between(0.5, 40)).all()
    assert calibrator.report().by_horizon.n.sum() == len(later)
    assert ForecastCalibrator(series=None, cover=cover).fit(rows).horizons_.max() == 24


def test_origins_may_differ_by_series(series):
    def staggered(frame):
        offsets = frame.unique_id.str[1:].astype(int) * 7
        return frame.assign(**{c: frame[c] + offsets for c in ("ds", "cutoff") if c in frame})

    np.testing.assert_array_equal(ends(story(series, staggered)[0]), ends(story(series)[0]))


def test_a_column_of_horizons_bridges_gaps(series, rng):
    backtest, future = (
        frame.assign(step=frame.ds - frame.cutoff)
        for frame in (series.backtest(), series.forecasts(3 * H))
    )
    is_gap = (rng.random(len(backtest)) < 0.2) & (backtest.step < H)
    with_gaps = ForecastCalibrator(horizon="step").fit(backtest[~is_gap])
    with_nan = ForecastCalibrator().fit(backtest.assign(y=backtest.y.mask(is_gap)))
    np.testing.assert_allclose(
        ends(with_gaps.predict(future)), ends(with_nan.predict(future)), 1e-3
    )
    np.testing.assert_array_equal(
        ends(with_gaps.predict(future[future.step > 2])),
        ends(with_gaps.predict(future))[future.step > 2],
    )


def test_no_rows_and_the_input_is_left_alone(fitted, series):
    future = series.forecasts(3 * H)
    assert list(fitted.issue(future[:0])) == [*future, "lo-90", "hi-90"]
    assert fitted.update(series.actuals(20)[:0]).report().outstanding == 0
    fitted.issue(future)
    pd.testing.assert_frame_equal(future, series.forecasts(3 * H))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: pd.concat([f, f[7:8]]), "duplicate keys.*unique_id=s1, cutoff=18, ds=20"),
        (lambda f: f.drop(columns="forecast"), "no column 'forecast'.*forecast="),
        (lambda f: f.assign(cutoff=20), "not after its origin.*unique_id=s0, cutoff=20, ds=19"),
        (lambda f: f.assign(forecast=f.forecast.mask(f.ds == 20)), "'forecast'.*NaN.*30 of 180"),
        (lambda f: f.assign(ds=f.ds.mask(f.index == 3)), "'ds'.*missing in 1 of 180"),
        (lambda f: f.assign(ds=f.ds.astype(str)), "integers or dates"),
        (lambda f: f.to_numpy(), "must be a pandas, polars or Arrow frame"),
        (lambda f: pl.from_pandas(f).lazy(), "collect"),
    ],
)
def test_a_bad_frame_is_named_and_changes_nothing(fitted, series, spoil, message):
    future = series.forecasts(3 * H)
    before = ends(fitted.predict(future))
    for call in fitted.fit, fitted.predict, fitted.issue:
        with pytest.raises((ValueError, TypeError), match=message):
            call(spoil(future))
    np.testing.assert_array_equal(ends(fitted.predict(future)), before)


def test_what_the_backtest_rules_out(fitted, series):
    future = series.forecasts(3 * H, 4 * H)
    with pytest.raises(ValueError, match=r"horizon beyond the backtest's.*up to 6"):
        fitted.predict(future.assign(cutoff=3 * H))
    with pytest.raises(ValueError, match="the backtest's times are integers"):
        fitted.predict(future.assign(ds=pd.to_datetime(future.ds, unit="D")))
    with pytest.raises(ValueError, match="would see the future"):
        fitted.predict(series.forecasts(H))
    with pytest.raises(NotFittedError):
        ForecastCalibrator().issue(future)


def test_actuals_that_can_meet_no_forecast_get_a_warning(series):
    def months(frame, times):
        return frame.assign(**{c: times[frame[c]] for c in ("ds", "cutoff") if c in frame})

    ends_of_months = TIMES["month ends"]
    calibrator = ForecastCalibrator().fit(months(series.backtest(), ends_of_months))
    calibrator.issue(months(series.forecasts(3 * H), ends_of_months))
    with pytest.warns(ConformalWarning, match="a month's start or its end"):
        calibrator.update(months(series.actuals(20), TIMES["periods"].to_timestamp()))


def test_slips_that_would_lose_coverage_are_named(fitted, series):
    future = series.forecasts(3 * H + 2)
    with pytest.warns(ConformalWarning, match="Call issue, and not predict"):
        fitted.update(series.actuals(3 * H + 1)).predict(future)
    with pytest.raises(ValueError, match="no column 'cutof'"):
        ForecastCalibrator(origin="cutof").fit(series.backtest())


def test_an_origin_is_the_same_with_or_without_its_column(series):
    days = TIMES["working days"]
    backtest, future = (
        frame.assign(ds=days[frame.ds], cutoff=days[frame.cutoff])
        for frame in (series.backtest(), series.forecasts(3 * H))
    )
    once, twice = (ForecastCalibrator().fit(backtest) for _ in range(2))
    twice.issue(future)
    once.issue(future), twice.issue(future.drop(columns="cutoff"))
    assert twice.report().outstanding == len(future)
    later = future.assign(ds=days[series.forecasts(4 * H).ds], cutoff=days[4 * H])
    pd.testing.assert_frame_equal(*(c.update(future).issue(later) for c in (once, twice)))


def test_several_key_columns_are_one_key(series):
    def split(frame):
        number = frame.pop("unique_id").str[1:].astype(int)
        return frame.assign(shop=number // 10, item=(number % 10).astype(str))

    bands, report = story(series, split, series=["shop", "item"])
    expected, plain = story(series)
    np.testing.assert_allclose(ends(bands), ends(expected), 1e-9)
    found = report.by_series.query("shop == 1 and item == '2'").winkler
    np.testing.assert_allclose(found, plain.by_series.query("series == 's12'").winkler)


def test_a_lone_series_needs_no_key(rng):
    series = Series(rng, 1)
    bands, report = story(series, lambda frame: frame.drop(columns="unique_id"), series=None)
    np.testing.assert_array_equal(ends(bands), ends(story(series)[0]))
    assert "None" not in repr(report)
    with pytest.raises(ValueError, match="pass series=None"):
        ForecastCalibrator().fit(bands)


def test_each_of_several_models_gets_the_bands_that_it_would_get_alone(series):
    def both(frame):
        return frame.assign(high=1.1 * frame.forecast) if "forecast" in frame else frame

    bands, report = story(series, both, forecast=["forecast", "high"])
    for model in "forecast", "high":
        alone, its_report = story(series, both, forecast=model)
        np.testing.assert_array_equal(bands[[f"{model}-lo-90", f"{model}-hi-90"]], ends(alone))
        own = report.by_horizon[report.by_horizon.model == model].reset_index(drop=True)
        pd.testing.assert_frame_equal(own.drop(columns="model"), its_report.by_horizon)


def test_bands_are_not_overwritten_in_silence(fitted, series):
    bands = fitted.predict(series.forecasts(3 * H))
    pd.testing.assert_frame_equal(fitted.predict(bands), bands)
    with pytest.warns(ConformalWarning, match="already has the columns.*forecast= a list"):
        fitted.predict(bands.assign(forecast=2 * bands.forecast))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": ["a", "b", "c"]}, "one column of spreads"),
        ({"forecast": ["ets", "y"]}, "'y' has two roles"),
        ({"forecast": []}, "names no column"),
        ({"cover": "sum"}, "total"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ForecastCalibrator(**options)


def test_a_label_stays_text_in_a_report(series):
    series.labels = "<script>" + series.labels
    page = story(series)[1]._repr_html_()
    assert "<script>" not in page
    assert "&lt;script&gt;s" in page
