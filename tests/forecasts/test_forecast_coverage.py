"""There is no exact law here, so coverage must lie within a fifth of alpha of its target.

Every such check has 10,000 rows or more, on which that is over four standard errors.
"""

import numpy as np
import pandas as pd
import pytest

from conformal import ConformalWarning, ForecastCalibrator
from conformal.calibrators._forecast import histograms, lessons
from long_frames import H, Series, covered, ends


def is_near(flags, alpha=0.1):
    assert len(flags) >= 10_000
    return abs(1 - flags.mean() - alpha) < alpha / 5


def one_more_origin(series, **options):
    calibrator = ForecastCalibrator(**options).fit(series.backtest())
    return calibrator.predict(series.forecasts(3 * H))


def test_one_more_origin_is_covered_at_each_level_and_size(rng):
    bands = one_more_origin(series := Series(rng, 4000, 30), alpha=[0.1, 0.5, 0.2])
    is_small = np.repeat(series.sizes < np.median(series.sizes), H)
    for level in 50, 80, 90:
        for part in is_small, ~is_small:
            assert is_near(covered(bands, level)[part], 1 - level / 100)
    in_order = bands[["lo-90", "lo-80", "lo-50", "forecast", "hi-50", "hi-80", "hi-90"]]
    assert (np.diff(in_order) >= 0).all()


def test_the_check_fails_if_each_tail_gets_all_of_alpha(rng, monkeypatch):
    reaches = histograms.reaches
    monkeypatch.setattr(histograms, "reaches", lambda pool, tail, **k: reaches(pool, 2 * tail, **k))
    assert not is_near(covered(one_more_origin(Series(rng, 4000, 30))))


@pytest.mark.parametrize(("side", "open_end"), [("upper", "lo-90"), ("lower", "hi-90")])
def test_one_side_gets_all_of_alpha(rng, side, open_end):
    bands = one_more_origin(Series(rng, 4000, 30), side=side)
    assert is_near(covered(bands))
    assert np.isinf(bands[open_end]).all()


def test_skewed_errors_get_a_skewed_interval(rng):
    bands = one_more_origin(Series(rng, 4000, noise=rng.exponential(size=(4000, 30)) - 1))
    assert is_near(bands.y <= bands["hi-90"], 0.05)
    # Noise in the scales blurs the hard edge of these errors, so that end is cautious.
    assert 0 < (bands.y < bands["lo-90"]).mean() < 0.05
    assert (bands["hi-90"] - bands.forecast > 1.5 * (bands.forecast - bands["lo-90"])).all()


def test_errors_that_grow_are_covered_at_the_first_horizon_and_the_last(rng):
    steps = rng.normal(size=(10_000, 4, H)).cumsum(axis=2).reshape(10_000, -1)
    bands = one_more_origin(Series(rng, 10_000, noise=np.c_[np.zeros(10_000), steps]))
    assert is_near(covered(bands)[::H])
    assert is_near(covered(bands)[H - 1 :: H])


def test_new_series_are_covered(rng):
    series = Series(rng, 4000, 30)
    backtest, known = series.backtest(), series.labels[:2000]
    calibrator = ForecastCalibrator().fit(backtest[backtest.unique_id.isin(known)])
    bands = calibrator.predict(series.forecasts(3 * H))
    assert is_near(covered(bands)[~bands.unique_id.isin(known)])


@pytest.mark.parametrize("late", [0, 4])
def test_a_stream_is_covered_while_its_errors_swell(rng, late, monkeypatch):
    series = Series(rng, 60, noise=rng.normal(size=(60, 140)) * 1.02 ** np.arange(140) / 10)

    def stream():
        calibrator = ForecastCalibrator().fit(series.backtest())
        return covered(series.stream(calibrator, range(3 * H, 130), late))[-20_000:]

    assert is_near(stream())
    monkeypatch.setattr(lessons, "_pools_after", lambda pools, *_: pools)
    assert not is_near(stream())


def test_widths_come_back_after_a_burst_of_errors(rng):
    noise = rng.normal(size=(30, 120))
    noise[:, 30:36] += 30
    series = Series(rng, noise=noise)
    bands = series.stream(ForecastCalibrator().fit(series.backtest()), range(3 * H, 110))
    widths = ((bands["hi-90"] - bands["lo-90"]) / bands.forecast).groupby(bands.cutoff).mean()
    assert widths[36] > 2 * widths[25]
    assert widths[109] < 1.5 * widths[25]


def test_counts_keep_to_whole_numbers_and_their_range(rng):
    series = Series(rng, 2000, 30)
    series.sizes = rng.lognormal(-1, 1, (2000, 1)) / 20
    series.sizes[:50] = 0
    series.values = rng.poisson(20 * series.sizes, (2000, 30))
    free, whole = (one_more_origin(series, bounds=(0, None), integer=i) for i in (False, True))
    # Most lower ends are zero, which nothing falls below. So only the upper tail is used up.
    assert is_near((free.y <= free["hi-90"])[free.forecast > 0], 0.05)
    assert (free.y < free["lo-90"]).mean() < 0.05
    assert (covered(whole) >= covered(free)).all()
    assert (ends(whole) % 1 == 0).all()
    assert ends(free).min() == 0


def test_the_unit_does_not_matter(rng):
    series = Series(rng)
    plain = ends(one_more_origin(series))
    series.sizes, series.values = series.sizes * 2.0**-40, series.values * 2.0**-40
    np.testing.assert_allclose(ends(one_more_origin(series)) * 2.0**40, plain, rtol=1e-6)


def test_too_few_errors_get_a_warning_and_finite_bounds():
    frame = pd.DataFrame({"unique_id": "a", "ds": [1, 2, 3], "y": [9, 12, 10], "forecast": 10})
    with pytest.warns(ConformalWarning, match="at least 19 past errors, but the backtest has 3"):
        calibrator = ForecastCalibrator(0.05).fit(frame)
    bands = calibrator.predict(frame.assign(ds=[4, 5, 6]))
    assert np.isfinite(ends(bands, 95)).all()
    assert covered(bands, 95).all()


@pytest.mark.parametrize("tail", [0.0497, 0.055, 0.1287])
def test_each_tail_takes_the_conformal_rank(tail):
    sizes = 0.1 * 1.2 ** np.arange(50)  # so far apart that each has a bin to itself
    errors, pool = np.r_[-sizes, sizes], np.zeros((1, histograms.N_BINS))
    histograms.add(pool, np.zeros(100, int), errors, np.ones(100))
    expected = np.sort(errors)[int(np.ceil(101 * (1 - tail))) - 1]
    found = histograms.reaches(pool, tail, mirrored=True)
    np.testing.assert_allclose(found, [[expected]] * 2, rtol=0.04)
