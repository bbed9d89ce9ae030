"""The kernel's absolute errors and trees, beside NumPy and scikit-learn."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from conformal import Calibrator, get_score
from conformal._kernels import compiled, trees
from conformal.scores import Band
from conformal.sklearn import _plain_trees

needs_kernel = pytest.mark.skipif(compiled._native is None, reason="The kernel was not built.")


@pytest.fixture(params=["kernel", "numpy"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(compiled, "_POINTS_OF_A_PART", 64)
    if request.param == "numpy":
        monkeypatch.setattr(compiled, "level", None)


@needs_kernel
@pytest.mark.filterwarnings("ignore:alpha=0.1 needs at least")
@pytest.mark.parametrize("n", [1, 7, 64, 65, 1000])
@pytest.mark.parametrize("scale", [0, 5e-324, 1e-8, 1, 1e300])
def test_residuals_have_numpy_s_bits(n, scale, rng, monkeypatch):
    def work():
        calibrator = Calibrator("absolute_difference").fit(y_pred, y)
        return [calibrator.scores_, np.asarray(calibrator.predict(y_pred))]

    y_pred, y = scale * rng.normal(size=(2, n)).round(1)
    monkeypatch.setattr(compiled, "_POINTS_OF_A_PART", 64)
    monkeypatch.setattr(compiled, "level", 0)
    assert compiled.absolute_errors(y_pred, y) is not None
    assert compiled.ends(y_pred, 1.0) is not None
    found = work()
    monkeypatch.setattr(compiled, "level", None)
    np.testing.assert_equal(found, work())


@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 64, 199])
def test_a_bad_row_is_named(fault, row, either_path, rng):
    good = rng.normal(size=200)
    bad, calibrator = (
        np.where(np.arange(200) == row, fault, good),
        Calibrator("absolute_difference"),
    )
    for name, call in [
        ("y_pred", lambda: calibrator.fit(bad, good)),
        ("y_true", lambda: calibrator.fit(good, bad)),
        ("y_pred", lambda: calibrator.fit(good, good[::-1]).predict(bad)),
    ]:
        with pytest.raises(ValueError, match=rf"{name}.*\b{row}\b"):
            call()


def table_with_gaps(rng, n):
    X = rng.normal(size=(n, 4)).round(1)
    return np.where(rng.random(X.shape) < [0, 0, 0.1, 0.3], np.nan, X)


@pytest.mark.parametrize("n", [0, 1, 9, 200])
def test_plain_trees_predict_scikit_learn_s_bits(n, either_path, rng):
    X, new = table_with_gaps(rng, 300), table_with_gaps(rng, 200)
    y, new[::5, 0] = np.nan_to_num(X, nan=3).sum(axis=1), np.nan
    booster = HistGradientBoostingRegressor(max_iter=12).fit(X, y)
    found = _plain_trees.by_booster(_plain_trees.of_booster(booster), new[:n])
    np.testing.assert_equal(found, booster.predict(new)[:n])
    X, new = np.nan_to_num(X), np.nan_to_num(new)
    forest = ExtraTreesRegressor(12, random_state=0).fit(X, y)
    found = _plain_trees.by_forest(_plain_trees.of_forest(forest), new[:n])
    np.testing.assert_equal(found, forest.predict(new)[:n])


@needs_kernel
def test_damaged_trees_stay_within_their_arrays(rng, monkeypatch):
    monkeypatch.setattr(compiled, "level", 0)
    for _ in range(50):
        damaged = {
            "features": rng.integers(-9, 9, 20),
            "numbers": rng.normal(size=20),
            "children": rng.integers(-9, 40, (20, 2)),
            "gaps_go_right": rng.random(20) < 0.5,
            "roots": np.array([0, 7]),
        }
        found = trees.leaves(damaged, table_with_gaps(rng, 11))
        assert ((found >= 0) & (found < 20)).all()


def test_a_subclass_with_its_own_band_stays_out_of_the_kernel(rng):
    class Relative(type(get_score("absolute_difference"))):
        def predicted_band(self, y_pred):
            return Band(y_pred, y_pred, abs(y_pred))

    y_pred, y = rng.uniform(50, 100, (2, 99))
    threshold = Calibrator(Relative()).fit(y_pred, y).threshold_
    assert threshold == np.sort(abs(y - y_pred) / y_pred)[89]


def test_a_forest_rounds_values_at_its_thresholds_as_scikit_learn_does(either_path, rng):
    X = rng.normal(size=(100, 1))
    forest = ExtraTreesRegressor(3, random_state=0).fit(X, X[:, 0])
    new, plain = forest.estimators_[0].tree_.threshold[:, None], _plain_trees.of_forest(forest)
    np.testing.assert_equal(_plain_trees.by_forest(plain, new), forest.predict(new))
    leaves = _plain_trees.forest_leaves(plain, new).T - plain["roots"]
    np.testing.assert_equal(leaves, forest.apply(new))
