"""What intervals obey, whatever the series: units, flat series, peaks and wild values."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import poisson

from conformal import ConformalWarning, ForecastCalibrator
from long_frames import H, Series, covered, ends

START = 3 * H
every_cover = pytest.mark.parametrize("cover", ["step", "total", "path"])


def streamed(series, stop, **options):
    calibrator = ForecastCalibrator(**options).fit(series.backtest())
    return series.stream(calibrator, range(START, stop, 3), days_at_once=3)


def widths(bands):
    return bands["hi-90"] - bands["lo-90"]


@every_cover
@pytest.mark.parametrize("factor", [2.0**-14, 2.0**20])
def test_the_unit_of_one_series_changes_its_own_intervals_alone(rng, cover, factor):
    series = Series(rng)
    expected = streamed(series, 40, cover=cover)
    series.sizes[3] *= factor
    series.values[3] *= factor
    factors = np.where(expected.unique_id == "s3", factor, 1)[:, None]
    found = ends(streamed(series, 40, cover=cover))
    np.testing.assert_allclose(found, ends(expected) * factors, 1e-9)


@every_cover
@pytest.mark.parametrize("level", [0.0, 19.99, np.float32(19.99)], ids=["zero", "flat", "rounded"])
def test_series_without_errors_leave_the_others_alone(rng, cover, level):
    lively, everything = Series(rng), Series(rng, 90)
    everything.sizes = np.r_[lively.sizes, np.full((60, 1), 19.99 / 20 if level else 0)]
    everything.values = np.r_[lively.values, np.full((60, 120), level)]
    bands = streamed(everything, 60, cover=cover)
    is_lively = bands.unique_id.isin(lively.labels)
    np.testing.assert_allclose(
        ends(bands[is_lively]), ends(streamed(lively, 60, cover=cover)), 1e-9
    )
    if cover == "step":
        assert covered(bands[~is_lively]).all()


def test_series_that_go_flat_do_not_use_up_the_misses_of_the_others(rng):
    series = Series(rng, 400, 150)
    series.values[200:, 25:] = 20 * series.sizes[200:]
    bands = streamed(series, 140)
    is_judged = bands.unique_id.isin(series.labels[:200]) & (bands.cutoff > 70)
    assert covered(bands[is_judged]).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_how_errors_grow_with_the_forecast_is_learned(rng, power):
    rows = Series(rng, 3000, 30).forecasts(0, H, 2 * H, START)
    is_peak = rng.random(len(rows)) < 0.15
    rows["forecast"] = np.where(is_peak, 400.0, 50.0)
    rows["y"] = rows.forecast + 4 * (rows.forecast / 50) ** power * rng.normal(size=len(rows))
    is_new = rows.cutoff == START
    inside = covered(ForecastCalibrator().fit(rows[~is_new]).predict(rows[is_new]))
    for part in is_peak, ~is_peak:
        assert inside[part[is_new]].mean() == pytest.approx(0.9, abs=0.04)


def promotions_and_temperatures(rng, n_windows):
    rows = Series(rng, 400, H * n_windows + 1).forecasts(*range(0, H * n_windows, H))
    number, noise = rows.unique_id.str[1:].astype(int), rng.normal(size=len(rows))
    is_sales, is_promoted = number < 200, rng.random(len(rows)) < 0.1
    forecast = np.where(
        is_sales, np.where(is_promoted, 500, 100), 10 * np.sin(rows.ds / 2 + number)
    )
    return rows.assign(
        forecast=forecast,
        y=forecast + noise * np.where(is_sales, 0.1 * forecast, 1),
        is_sales=is_sales,
        is_hard=np.where(is_sales, is_promoted, abs(forecast) < 1.5),
    )


def test_each_group_learns_its_own_growth(rng):
    rows = promotions_and_temperatures(rng, 12)
    calibrator = ForecastCalibrator(groups="is_sales").fit(rows[rows.cutoff < START])
    later = rows[rows.cutoff >= START]
    hard = calibrator.update(later).issue(later).query("is_hard")
    np.testing.assert_allclose(covered(hard).groupby(hard.is_sales).mean(), 0.9, atol=0.04)


def test_a_stream_learns_of_promotions_that_the_backtest_lacked(rng):
    rows = promotions_and_temperatures(rng, 16).query("is_sales")
    backtest, later = rows[rows.cutoff < START], rows[rows.cutoff >= START]
    backtest = backtest.assign(y=100 * backtest.y / backtest.forecast, forecast=100.0)
    bands = ForecastCalibrator().fit(backtest).update(later).issue(later).query("is_hard")
    assert covered(bands[bands.cutoff == START]).mean() < 0.7
    assert covered(bands[bands.cutoff > 6 * H]).mean() == pytest.approx(0.9, abs=0.04)


def test_a_new_series_is_covered_where_every_forecast_is_zero(rng):
    rows = Series(rng, 600, 30).forecasts(0, H, 2 * H, START)
    rows = rows.assign(forecast=0.0, y=rng.normal(size=len(rows)))
    is_old = rows.unique_id < "s3"
    calibrator = ForecastCalibrator().fit(rows[is_old & (rows.cutoff < START)])
    bands = calibrator.predict(rows[~is_old & (rows.cutoff == START)])
    assert covered(bands).mean() > 0.88
    assert widths(bands).max() < 1.5 * 3.29  # it borrows a unit, so the right width is a guess


def test_temperatures_near_zero_are_covered(rng):
    rows = Series(rng, 3000, 30).forecasts(0, H, 2 * H, START)
    rows["forecast"] = 10 * np.sin(rows.ds / 2 + rows.unique_id.str[1:].astype(int))
    rows["y"] = rows.forecast + rng.normal(size=len(rows))
    bands = ForecastCalibrator().fit(rows[rows.cutoff < START]).predict(rows[rows.cutoff == START])
    assert covered(bands[bands.forecast.abs() < 1]).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("shape", [0.1, 0.3, 1])
def test_slow_sellers_are_covered_on_every_draw(rng, shape):
    for _ in range(8):
        series = Series(rng, 300, 30)
        series.sizes = rng.gamma(shape, 1, (300, 1)) / 20
        series.values = rng.poisson(20 * series.sizes, (300, 30))
        bands = streamed(series, START + 1, bounds=(0, None))
        assert covered(bands).mean() > 0.88
        # Zeros are always covered, so the other side is bounded by the true quantiles.
        assert bands["hi-90"].mean() < poisson.ppf(0.95, bands.forecast).mean() + 1


def test_a_series_without_sales_is_not_widened_by_the_sales_of_slower_ones(rng):
    series = Series(rng, 2000, 30)
    series.sizes = rng.lognormal(-1.5, 1.5, (2000, 1)) / 20  # forecasts that know nothing
    series.values = rng.poisson(0.1, (2000, 30))
    bands = streamed(series, START + 1, bounds=(0, None))
    has_sold = bands.unique_id.isin(series.labels[series.values[:, 1 : START + 1].any(axis=1)])
    assert bands[~has_sold & (bands.forecast < 1)]["hi-90"].max() < 4


@pytest.mark.parametrize("dormant", [0.0, 1e-9])
def test_a_dormant_series_that_wakes_is_covered(rng, dormant):
    series = Series(rng, 200)
    rows = series.forecasts(*range(0, 9 * H, H))
    sleeps = rows.unique_id.isin(series.labels[:40])
    rows.loc[sleeps, "forecast"] = np.where(rows.ds[sleeps] > 5 * H, 20, dormant)
    rows.loc[sleeps, "y"] = rng.poisson(20 * (rows.ds[sleeps] > 4 * H))
    calibrator = ForecastCalibrator(bounds=(0, None)).fit(rows[rows.cutoff < START])
    later = rows[rows.cutoff >= START]
    awake = calibrator.update(later).issue(later)[sleeps[later.index] & (later.cutoff >= 5 * H)]
    assert covered(awake).mean() > 0.85
    assert widths(awake[awake.cutoff == 8 * H]).median() < 3 * 15  # the right width is 15


@pytest.mark.parametrize("time", [15, 25], ids=["in the backtest", "in the stream"])
def test_one_wild_value_has_a_bounded_effect_which_fades(rng, time):
    series, found = Series(rng, 60, 200), []
    plain = widths(bands := streamed(series, 190))
    for factor in 1e4, 1e12:
        series.values[0, time] = factor * series.sizes[0, 0]
        found.append(widths(streamed(series, 190)) / plain)
    np.testing.assert_allclose(found[0], found[1], 1e-6)
    is_own = bands.unique_id == "s0"
    assert found[0][is_own].max() < 20
    assert found[0][is_own & (bands.cutoff > 180)].max() < 1.5
    assert found[0][~is_own].between(0.9, 1.1).all()


def test_an_exploded_number_is_named(rng):
    rows = Series(rng).backtest()
    for column in "y", "forecast":
        with pytest.raises(ValueError, match=f"'{column}'.*beyond 1e"):
            ForecastCalibrator().fit(
                rows.assign(**{column: rows[column].mask(rows.ds == 3, 1e160)})
            )


def test_a_steady_bias_does_not_widen_the_other_side(rng):
    bands = streamed(Series(rng, 500, noise=rng.normal(6, 0.4, (500, 30))), START + 1)
    assert (bands["lo-90"] > 0.95 * bands.forecast).all()
    assert (bands.y <= bands["hi-90"]).mean() == pytest.approx(0.95, abs=0.02)


def test_a_return_is_used_and_told_of_once(rng):
    series = Series(rng)
    calibrator = ForecastCalibrator(bounds=(0, None)).fit(series.backtest())
    calibrator.issue(series.forecasts(START))
    series.values[2, START + 1] = -1
    with pytest.warns(ConformalWarning, match=r"unique_id=s2, ds=19, y=-1"):
        calibrator.update(series.actuals(START + 1))
    assert calibrator.report().by_level.n[0] == 30
    calibrator.issue(series.forecasts(START + 1))
    calibrator.update(pd.concat([series.actuals(START + 1), series.actuals(START + 2)]))
