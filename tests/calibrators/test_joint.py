import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import mahalanobis

from conformal import Calibrator, ConformalWarning, Ellipsoids, Intervals, JointCalibrator
from conformal._stats.ranks import Target

every_shape = pytest.mark.parametrize("shape", ["box", "ellipsoid"])
CORRELATIONS = np.array([[1, 0.9, -0.5], [0.9, 1, -0.4], [-0.5, -0.4, 1]])
ERRORS = {
    "scales": lambda rng, n: rng.multivariate_normal([0] * 3, CORRELATIONS, n) * [1e-6, 1, 1e9],
    "heavy tails": lambda rng, n: rng.standard_cauchy((n, 2)),
    "a constant output": lambda rng, n: rng.normal(size=(n, 3)) * [1, 0, 1],
    "a fixed sum": lambda rng, n: rng.dirichlet([1, 1, 1], n) - 1 / 3,
    "more outputs than rows": lambda rng, n: rng.normal(size=(n, 40)) + rng.normal(size=(n, 1)),
    "one output": lambda rng, n: rng.normal(size=n),
}


def rows(rng, n, kind="scales"):
    errors = ERRORS[kind](rng, n)
    return np.full(errors.shape, 5.0), 5 + errors


def inside(regions, y):
    return regions.contains(y).reshape(len(y), -1).all(axis=1)


def mean_coverage(rng, shape, kind):
    """Of 27 rows, 19 calibrate. The mean is 18 / 20, with a standard error of 0.004 here."""
    fits = (JointCalibrator(shape=shape).fit(*rows(rng, 27, kind)) for _ in range(300))
    pairs = ((each, rows(rng, 200, kind)) for each in fits)
    return np.mean([inside(each.predict(new[0]), new[1]).mean() for each, new in pairs])


@pytest.mark.filterwarnings("ignore:Some output has errors far beyond")
@every_shape
@pytest.mark.parametrize("kind", ERRORS)
def test_coverage_is_exact(rng, shape, kind):
    assert mean_coverage(rng, shape, kind) == pytest.approx(0.9, abs=0.014)


def test_the_check_fails_with_a_rank_that_is_one_too_low(rng, monkeypatch):
    rank = Target.rank
    monkeypatch.setattr(Target, "rank", lambda self, n: rank(self, n) - 1)
    assert mean_coverage(rng, "box", "scales") < 0.87


def test_with_normal_errors_the_ellipsoid_is_the_textbooks_and_the_smallest(rng):
    old, unit = rows(rng, 20_000), np.array([1e-6, 1, 1e9])
    ellipsoids = JointCalibrator(shape="ellipsoid").fit(*old).predict(old[0])
    np.testing.assert_allclose(
        ellipsoids.covariance / np.outer(unit, unit), CORRELATIONS, atol=0.06
    )
    assert ellipsoids.radius**2 == pytest.approx(stats.chi2.ppf(0.9, 3), 0.05)
    box, plain = (
        c.fit(*old).predict(old[0]) for c in (JointCalibrator(), Calibrator("absolute_difference"))
    )
    assert ellipsoids.volume[0] < 0.5 * box.volume[0] < 0.45 * plain.volume[0]


def test_an_ellipsoids_distance_volume_and_box(rng):
    ellipsoids = Ellipsoids(np.ones((200_000, 3)), CORRELATIONS, 2, alpha=0.1)
    points = rng.uniform(ellipsoids.lower, ellipsoids.upper)
    expected = [mahalanobis(p, [1, 1, 1], np.linalg.inv(CORRELATIONS)) for p in points[:9]]
    np.testing.assert_allclose(ellipsoids[:9].distance(points[:9]), expected)
    is_inside = ellipsoids.contains(points)
    assert is_inside.mean() * 4**3 == pytest.approx(ellipsoids.volume[0], 0.02)
    np.testing.assert_allclose(points[is_inside].max(axis=0), 3, atol=0.03)
    twin = pickle.loads(pickle.dumps(ellipsoids[:2]))
    assert (repr(twin), twin.to_frame().shape) == (repr(ellipsoids[:2]), (2, 9))
    assert Intervals([[0, 0], [0, 1]], [[2, 3], [np.inf, 1]]).volume.tolist() == [6, 0]


@every_shape
def test_whole_errors_that_tie_at_the_threshold_are_covered(rng, shape):
    y_pred = rng.integers(100, size=(300, 2)) / 10
    y = y_pred + np.array([0.3, 0.7]) * rng.choice([-1, 1], (300, 1))
    assert inside(JointCalibrator(shape=shape).fit(y_pred, y).predict(y_pred), y).all()


@every_shape
def test_one_wild_row_does_not_spoil_the_shape(rng, shape):
    y_pred, y = rows(rng, 600)
    volume = JointCalibrator(shape=shape).fit(y_pred, y).predict(y_pred).volume[0]
    for row in range(6):
        wild = y + 1e7 * np.outer(np.arange(600) == row, [0, 1, 0])
        assert JointCalibrator(shape=shape).fit(y_pred, wild).predict(y_pred).volume[0] < 2 * volume


@every_shape
@pytest.mark.parametrize("suffix", ["", "_hat"])
def test_frames_go_by_name(rng, shape, suffix):
    y_pred, y = rows(rng, 200)
    expected = JointCalibrator(shape=shape).fit(y_pred, y).evaluate(y_pred, y)
    truth = pd.DataFrame(y, columns=["water", "fat", "protein"])
    predicted = pd.DataFrame(y_pred, columns=truth.columns + suffix)
    fitted = JointCalibrator(shape=shape).fit(predicted, truth.iloc[:, :: 1 if suffix else -1])
    report = fitted.evaluate(predicted.iloc[:, ::-1], truth.iloc[:, [1, 0, 2]])
    assert (report.measured, report.figures) == (expected.measured, expected.figures)
    assert len(fitted.predict(predicted[:0])) == 0


@every_shape
def test_too_few_rows_and_wrong_shapes(rng, shape):
    y_pred, y = rows(rng, 10)
    with pytest.warns(ConformalWarning, match="at least 9 calibration rows, but there are 7"):
        assert JointCalibrator(shape=shape).fit(y_pred, y).evaluate(y_pred, y).infinite_share == 1
    with pytest.raises(ValueError, match=r"y_true has shape \(10, 2\).*\(10, 3\)"):
        JointCalibrator(shape=shape).fit(y_pred, y[:, :2])


@every_shape
@pytest.mark.parametrize(("at_fit", "at_predict"), [("f4", "f8"), ("f8", "f4")])
def test_a_tie_is_covered_after_a_change_of_precision(shape, at_fit, at_predict):
    for first in np.arange(1, 20) / 10:
        y_pred, y = np.tile([first, 0.3], (40, 1)), np.tile([5.0, 1.0], (40, 1))
        fitted = JointCalibrator(shape=shape).fit(y_pred.astype(at_fit), y)
        assert inside(fitted.predict(y_pred.astype(at_predict)), y).all()


def test_predictions_may_come_with_the_names_of_the_truths(rng):
    y_pred, y = rng.normal(size=(2, 60, 2)) * [1, 100]
    fitted = JointCalibrator().fit(y_pred, pd.DataFrame(y, columns=["fat", "water"]))
    reordered = pd.DataFrame({"water": y_pred[:, 1], "fat": y_pred[:, 0]})
    np.testing.assert_equal(fitted.predict(reordered).upper, fitted.predict(y_pred).upper)
    with pytest.raises(ValueError, match="batch of one"):
        fitted.predict(y_pred[0])
