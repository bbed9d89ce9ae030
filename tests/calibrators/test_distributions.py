import pickle
import tracemalloc

import crepes
import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from conformal import Calibrator, plots
from conformal.scores import RegressionScore
from problems import assert_same


def draw(name, rng, n):
    point, spread = rng.uniform(5, 10, n), rng.uniform(0.5, 2, n)
    y = point * np.exp(0.2 * spread * rng.normal(size=n))
    return np.c_[point, spread] if name == "scaled_difference" else point, y


def points_of(name, old, y, new):
    """Every row's points, from the definition."""
    if name == "scaled_difference":
        return new[:, :1] + new[:, 1:] * np.sort((y - old[:, 0]) / old[:, 1])
    return (
        new[:, None] + np.sort(y - old) if name == "difference" else np.outer(new, np.sort(y / old))
    )


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (4, 11)])
@pytest.mark.parametrize("name", ["difference", "scaled_difference", "log_difference"])
def test_all_members_follow_the_definition(name, bounds, rng):
    (old, y), (new, truth) = draw(name, rng, 99), draw(name, rng, 40)
    y, truth = np.clip(y, *bounds), np.clip(truth, *bounds)
    calibrator = Calibrator(name, bounds=bounds).fit(old, y)
    found, points = (
        calibrator.predict_distribution(new),
        np.clip(points_of(name, old, y, new), *bounds),
    )
    below = (points_of(name, old, y, new) < truth[:, None]).sum(axis=1)
    np.testing.assert_allclose(found.cdf(truth, 0.3), (below + 0.3) / 100)
    np.testing.assert_allclose(found.quantile([0.07, 0.255, 0.555]), points[:, [6, 24, 55]])
    assert found.quantile([0.005, 0.995]).tolist() == [list(bounds)] * 40
    apart = np.abs(points[:, :, None] - points[:, None]).mean(axis=(1, 2))
    crps = np.abs(points - truth[:, None]).mean(axis=1) - apart / 2
    np.testing.assert_allclose(found.crps(truth), crps)
    assert np.isclose(found.sample(20)[:, :, None], points[:, None]).any(axis=2).all()
    assert_same(found.interval(0.2), calibrator.predict(new, alpha=0.2))
    np.testing.assert_allclose(found.quantile([0.1, 0.9]), np.asarray(found.interval(0.2)))


def test_it_agrees_with_crepes(rng):
    (old, y), (new, truth) = (draw("scaled_difference", rng, n) for n in (200, 50))
    ours = Calibrator("scaled_difference").fit(old, y).predict_distribution(new)
    peer = crepes.ConformalPredictiveSystem().fit(y - old[:, 0], sigmas=old[:, 1])
    rows = {"y_hat": new[:, 0], "sigmas": new[:, 1]}
    np.testing.assert_allclose(ours.cdf(truth, 1), peer.predict_p(**rows, y=truth, smoothing=False))
    expected = peer.predict_percentiles(**rows, lower_percentiles=[10], higher_percentiles=[90])
    np.testing.assert_allclose(ours.quantile([0.1, 0.9]), expected)


def test_cdf_values_are_uniform_despite_ties_and_few_rows(rng):
    def one(tau):
        y = rng.poisson(1, 10)
        calibrator = Calibrator("difference", 0.5).fit(np.zeros(9), y[:9])
        return calibrator.predict_distribution([0]).cdf(y[9], tau)[0]

    assert stats.kstest([one(rng.random()) for _ in range(600)], "uniform").pvalue > 0.001
    assert stats.kstest([one(1) for _ in range(200)], "uniform").pvalue < 0.001


def test_groups_selection_and_pickles_outlast_a_refit(rng):
    (old, y), groups = draw("difference", rng, 200), np.array(["a", "b"] * 100)
    calibrator = Calibrator("difference").fit(old, y, groups=groups)
    found = calibrator.predict_distribution(old[:6], groups=groups[:6])
    alone = calibrator.fit(old[1::2], y[1::2]).predict_distribution(old[1:6:2])
    for each in found, pickle.loads(pickle.dumps(found)):
        assert each[groups[:6] == "b"].to_frame().equals(alone.to_frame())


def test_a_score_of_ones_own(rng):
    class Cubed(RegressionScore):
        input = "points"

        def score(self, y_pred, y_true, u):
            return (y_true - y_pred) ** 3

    old, y = draw("difference", rng, 99)
    own = Calibrator(Cubed()).fit(old, y).predict_distribution(old[:9])
    plain = Calibrator("difference").fit(old, y).predict_distribution(old[:9])
    np.testing.assert_allclose(own.quantile([0.2, 0.7]), plain.quantile([0.2, 0.7]))
    np.testing.assert_allclose(own.crps(y[9:18]), plain.crps(y[9:18]))
    with pytest.raises(ValueError, match="leave side out"):
        Calibrator(Cubed(), side="upper").fit(old, y).predict_distribution(old)


def test_what_has_no_distribution_is_refused(rng):
    old, y = draw("difference", rng, 99)
    with pytest.raises(ValueError, match='Use "difference"'):
        Calibrator("absolute_difference").fit(old, y).predict_distribution(old)
    with pytest.raises(ValueError, match="weights"):
        Calibrator("difference").fit(old, y, weights=old).predict_distribution(old)
    with pytest.raises(ValueError, match="not percentages"):
        Calibrator("difference").fit(old, y).predict_distribution(old).quantile(90)


def test_memory_is_in_proportion_to_the_sum_of_the_sizes(rng):
    (old, y), (new, truth) = (draw("scaled_difference", rng, n) for n in (100_000, 1_000_000))
    calibrator = Calibrator("scaled_difference").fit(old, y)
    tracemalloc.start()
    found = calibrator.predict_distribution(new)
    found.cdf(truth), found.quantile(0.9), found.crps(truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 1_100_000


def test_the_plots_draw_the_distribution_and_the_cdf_values(rng):
    (old, y), (new, truth) = draw("difference", rng, 999), draw("difference", rng, 500)
    found = Calibrator("difference").fit(old, y).predict_distribution(new)
    values, shares = plots.distribution(found, truth, row=3).lines[0].get_data()
    np.testing.assert_allclose(found[[3] * len(values)].cdf(values), shares, atol=0.002)
    for shift, is_uniform in (0, True), (2, False):
        values, shares = plots.uniformity(found, truth + shift).lines[-1].get_data()
        assert (np.abs(values - shares).max() < 0.11) == is_uniform
    plt.close("all")


@pytest.mark.parametrize("side", ["both", "lower", "upper"])
@pytest.mark.parametrize("name", ["difference", "log_difference"])
def test_quantiles_hold_the_values_that_tie_with_them(name, side, rng):
    y = rng.poisson(1, 999) + 1.0
    found = Calibrator(name, side=side).fit(np.full(999, 1.97), y).predict_distribution([1.97])
    ((low, high),), (least, most) = found.quantile([0.05, 0.95]), np.sort(y)[[49, 949]]
    assert least - 1e-12 < low <= least
    assert most <= high < most + 1e-12


def test_cdf_values_stay_uniform_on_a_bound(rng):
    mean = rng.normal(size=8000)
    point, y = np.maximum(mean, 0), np.maximum(mean + rng.normal(size=8000), 0)
    calibrator = Calibrator("difference", bounds=(0, None)).fit(point[:4000], y[:4000])
    values = calibrator.predict_distribution(point[4000:]).cdf(y[4000:], rng.random(4000))
    assert np.histogram(values, 10, (0, 1))[0] / 4000 == pytest.approx(0.1, abs=0.025)


def test_no_chance_lies_beyond_a_bound(rng):
    point = rng.uniform(0, 2, 300)
    y = np.clip(point + rng.normal(size=300), 0, 2)
    found = Calibrator("difference", bounds=(0, 2)).fit(point, y).predict_distribution([0.1, 1.9])
    assert [found.cdf(*at).tolist() for at in [(-0.1,), (0, 0), (2, 1), (2.1,)]] == [
        [0, 0],
        [0, 0],
        [1, 1],
        [1, 1],
    ]


@pytest.mark.parametrize("alpha", [0.5, 0.1])
def test_with_delta_the_quantiles_are_the_ends_of_the_intervals(alpha, rng):
    rows = np.zeros(300), rng.normal(size=300)
    careful, plain = (
        Calibrator("difference", delta=d).fit(*rows).predict_distribution([0]) for d in (0.05, None)
    )
    ends = careful.quantile([alpha / 2, 1 - alpha / 2])
    np.testing.assert_allclose(ends, np.asarray(careful.interval(alpha)))
    assert np.ptp(ends) > plain.interval(alpha).width and careful.quantile(0.5) == plain.quantile(
        0.5
    )
