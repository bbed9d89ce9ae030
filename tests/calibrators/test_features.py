"""ConditionalCalibrator, and the measures of coverage along features."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import conformal
from conformal import Calibrator, ConditionalCalibrator, ConformalWarning, Intervals, metrics
from problems import BUILT_IN, assert_same, problem


def by_linear_program(features, scores, row, alpha):
    """The lowest fitted value at `row` among the best pinball fits, with its own score huge."""
    design = np.c_[np.ones(len(features) + 1), np.vstack([features, row])]
    (n, width), huge = design.shape, 1e4
    cost = np.r_[np.zeros(width), np.full(n - 1, 1 - alpha), 1 - alpha - 1e-5, np.full(n, alpha)]
    fit = linprog(
        cost,
        A_eq=np.c_[design, np.eye(n), -np.eye(n)],
        b_eq=np.r_[scores, huge],
        bounds=[(None, None)] * width + [(0, None)] * (2 * n),
    )
    fitted = design[-1] @ fit.x[:width]
    return np.inf if fitted > huge / 2 else fitted


def thresholds(features, scores, rows, alpha):
    calibrator = ConditionalCalibrator("absolute_difference", alpha)
    calibrator.fit(np.zeros(len(scores)), scores, features=features)
    return calibrator.predict(np.zeros(len(rows)), features=rows).upper


FEATURES = {
    "continuous": lambda rng, n: rng.normal(size=(n, 3)),
    "overlapping groups": lambda rng, n: rng.random((n, 4)) < 0.5,
    "collinear": lambda rng, n: rng.normal(size=(n, 2)) @ [[1, 0, 2, 0], [0, 1, -1, 0]],
    "rare group": lambda rng, n: np.c_[rng.normal(size=n), np.arange(n) % 25 == 0],
}


@pytest.mark.filterwarnings("ignore:The threshold is infinite")
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("kind", FEATURES)
def test_thresholds_solve_the_linear_program(kind, tied, rng):
    features, rows = np.split(FEATURES[kind](rng, 112).astype(float), [100])
    scores = 5 + (rng.integers(4, size=100) if tied else rng.exponential(size=100))
    expected = [by_linear_program(features, scores, row, 0.1) for row in rows]
    np.testing.assert_allclose(thresholds(features, scores, rows, 0.1), expected, 1e-7)


def test_the_units_of_features_do_not_matter(rng):
    features, scores = rng.normal(size=(220, 2)), 5 + rng.exponential(size=200)
    rescaled = features * [1e-8, 1e6] + [0, 1e9]
    plain, other = (thresholds(f[:200], scores, f[200:], 0.2) for f in (features, rescaled))
    np.testing.assert_allclose(other, plain, 1e-8)


def test_a_row_outside_the_span_is_unbounded(rng):
    features = rng.normal(size=(100, 1)) * [1, 2]
    with pytest.warns(ConformalWarning, match="too few calibration rows have features like"):
        upper = thresholds(features, rng.exponential(size=100), [[0.1, 0.2], [0.1, 0.3]], 0.1)
    assert np.isinf(upper).tolist() == [False, True]


@pytest.mark.parametrize("name", BUILT_IN)
def test_no_features_and_one_hot_features_are_the_plain_calibrator(name, rng):
    (y_pred, y), new = problem(name, rng, 399), problem(name, rng, 30)[0]
    calibrator, plain = ConditionalCalibrator(name, 0.2), Calibrator(name, 0.2)
    assert_same(
        calibrator.fit(y_pred, y, features=np.empty((399, 0))).predict(
            new, features=np.empty((30, 0))
        ),
        plain.fit(y_pred, y).predict(new),
    )
    groups, one_hot = np.arange(399) % 2, np.eye(2)[np.arange(399) % 2]
    assert_same(
        calibrator.fit(y_pred, y, features=one_hot).predict(new, features=one_hot[:30]),
        plain.fit(y_pred, y, groups=groups).predict(new, groups=groups[:30]),
    )


def test_it_agrees_with_mapie(rng):
    from mapie.conditional_conformal_prediction import ConditionalSplitConformalRegressor
    from sklearn.dummy import DummyRegressor

    X, new = rng.uniform(size=(200, 2)), rng.uniform(size=(10, 2))
    y = (1 + 3 * X[:, 0]) * rng.normal(size=200)
    zero = DummyRegressor(strategy="constant", constant=0).fit(X, y)
    peer = ConditionalSplitConformalRegressor(lambda X: np.c_[np.ones(len(X)), X], zero, 0.9)
    expected = peer.conformalize(X, y).predict_interval(new)[1][:, 1, 0]
    np.testing.assert_allclose(thresholds(X, np.abs(y), new, 0.1), expected, 1e-6)


@pytest.mark.filterwarnings("ignore:The threshold is infinite")
def test_overlapping_groups_are_each_covered(rng):
    def draw(n):
        member = rng.random((n, 2)) < [0.3, 0.5]
        return member, (1 + member @ [4, 1]) * rng.normal(size=n)

    rates = []
    for _ in range(500):
        (member, y), (new, truth) = draw(50), draw(400)
        ours = np.abs(truth) <= thresholds(member, np.abs(y), new, 0.2)
        plain = np.abs(truth) <= conformal.conformal_quantile(np.abs(y), 0.2)
        rates.append([ours[new[:, 0]].mean(), ours[new[:, 1]].mean(), plain[new[:, 0]].mean()])
    mean, error = np.mean(rates, axis=0), 3.5 * np.std(rates, axis=0) / np.sqrt(500)
    # The excess is at most the 3 rows that the fit goes through, among a group's.
    assert (mean[:2] >= 0.8 - error[:2]).all()
    assert (mean[:2] <= 0.8 + 3 / np.array([15, 25]) + error[:2]).all()
    assert mean[2] < 0.6


def test_features_go_by_name_also_after_saving(rng, tmp_path):
    frame, y = (
        pd.DataFrame(rng.uniform(size=(200, 2)), columns=["age", "dose"]),
        rng.normal(size=200),
    )
    calibrator = ConditionalCalibrator("difference").fit(0 * y, y, features=frame)
    expected = calibrator.predict(np.zeros(5), features=frame[:5])
    calibrator.save(tmp_path / "saved")
    loaded = conformal.load(tmp_path / "saved")
    assert_same(loaded.predict(np.zeros(5), features=frame[["dose", "age"]][:5]), expected)
    levels = loaded.predict(np.zeros(5), features=frame[:5], alpha=[0.1, 0.5])
    assert (levels[0.5].upper < levels[0.1].upper).all()
    for features, cause in [
        (frame[:5].set_axis(["height", "dose"], axis=1), "fit saw"),
        (np.zeros((5, 3)), "3 columns"),
        (frame[:5] * [1, np.nan], "NaN"),
        (frame[:4], "rows"),
    ]:
        with pytest.raises(ValueError, match=cause):
            loaded.predict(np.zeros(5), features=features)


def test_the_worst_slab_finds_a_real_gap_and_no_other(rng):
    features, band = (
        rng.uniform(size=(20_000, 3)),
        Intervals(np.zeros(20_000), np.ones(20_000), alpha=0.1),
    )
    chance = np.where(features[:, 1] > 0.85, 0.5, 0.95)
    uneven, even = (rng.random(20_000) / rate for rate in (chance, 0.9))
    assert metrics.worst_slab(band, uneven, features) == pytest.approx(0.5, abs=0.06)
    assert metrics.worst_slab(band, even, features) == pytest.approx(0.9, abs=0.035)
    assert "slab" in repr(conformal.evaluate(band, uneven, features=features))


def test_compare_reports_groups_and_slabs(rng):
    point = rng.uniform(1, 20, 2000)
    y = point * (1 + 0.1 * rng.normal(size=2000))
    scores = ["absolute_difference", "relative_difference"]
    table = conformal.compare(point, y, scores, groups=point > 15, features=point, n_splits=4)
    constant, relative = table.to_frame().filter(regex="worst_(group|slab)").to_numpy()
    assert (constant < 0.8).all()
    assert relative == pytest.approx([0.9, 0.9], abs=0.07)


def test_categories_are_not_read_as_numbers(rng):
    frame = pd.DataFrame({"shop": pd.Categorical(np.arange(99) % 3)})
    for features in frame, frame["shop"]:
        with pytest.raises(TypeError, match="zeros and ones"):
            thresholds(features, rng.random(99), features, 0.1)
