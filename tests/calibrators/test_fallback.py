"""Groups and classes that are too small for a threshold of their own."""

import warnings

import numpy as np
import pytest

import conformal
import oracle
from conformal import Calibrator, ConformalWarning
from problems import arrays, problem


def hard_small_groups(rng, n):
    is_rare = rng.random(n) < 0.2
    y = rng.normal(size=n) * np.where(is_rare, 5, 1)
    return {"y_pred": 0 * y, "y_true": y, "groups": is_rare * rng.integers(1, 200, n)}


def test_a_pool_keeps_the_coverage_that_the_marginal_threshold_loses(rng):
    pooled = Calibrator("absolute_difference", fallback="pooled")
    marginal, found = Calibrator("absolute_difference", fallback="marginal"), []
    for _ in range(40):
        old, new = hard_small_groups(rng, 1000), hard_small_groups(rng, 2000)
        with pytest.warns(ConformalWarning, match='harder than the rest.*fallback="pooled"'):
            marginal.fit(**old)
        results = (
            each.predict(new["y_pred"], groups=new["groups"])
            for each in (pooled.fit(**old), marginal)
        )
        found.append([result.contains(new["y_true"]).mean() for result in results])
    with_pool, without = np.mean(found, axis=0)
    assert with_pool == pytest.approx(0.901, abs=0.007)  # four standard errors
    assert without < 0.84


@pytest.mark.parametrize("per_unit", [None, "all", "share"])
def test_the_pool_is_the_rows_of_the_small_groups(per_unit, rng, tmp_path):
    y, groups = rng.normal(size=200), np.r_[np.arange(60) // 4 + 1, np.zeros(140, int)]
    units = per_unit and np.arange(200) // 2
    options = {"per_unit": per_unit or "share"}
    calibrator = Calibrator("difference", fallback="pooled", **options)
    for rows in np.split(np.arange(200), [70]):
        calibrator.partial_fit(
            0 * y[rows], y[rows], groups=groups[rows], units=per_unit and units[rows]
        )
    calibrator.save(tmp_path / "saved")
    pool = Calibrator("difference", **options).fit(
        0 * y[:60], y[:60], units=per_unit and units[:60]
    )
    for each in calibrator, conformal.load(tmp_path / "saved"):
        np.testing.assert_array_equal(
            arrays(each.predict([0, 0], groups=[3, 99])), arrays(pool.predict([0, 0]))
        )
    np.testing.assert_array_equal(
        calibrator.p_values([0], [1.5], groups=[99]), pool.p_values([0], [1.5])
    )


def test_small_classes_share_a_pool(rng):
    probs, y = (
        problem("lac", rng, 200, classes=8)[0],
        np.r_[np.arange(30) % 6, np.arange(170) % 2 + 6],
    )
    calibrator = Calibrator("lac", class_conditional=True, fallback="pooled").fit(probs, y)
    assert calibrator.fallback_ == list(range(6))
    assert set(calibrator.threshold_[:6]) == {oracle.quantile(calibrator.scores_[:30], 0.1)}


def test_a_pool_that_is_too_small_takes_all_rows_and_says_so(rng):
    y, calibrator = rng.normal(size=100), Calibrator("absolute_difference", fallback="pooled")
    with pytest.warns(ConformalWarning, match="at least 9.*together have 3.*threshold of all rows"):
        calibrator.fit(0 * y, y, groups=["small"] * 3 + ["big"] * 97)
    assert calibrator.threshold_["small"] == oracle.quantile(abs(y), 0.1)
    calibrator.fit(0 * y, y, groups=["big"] * 100).predict([0], groups=["big"])
    with pytest.warns(ConformalWarning, match="Some groups are new.*together have 0"):
        assert calibrator.predict([0], groups=["new"]).upper == pytest.approx(
            calibrator.threshold_["big"]
        )


@pytest.mark.parametrize(("n_classes", "n"), [(10, 20_000), (60, 6000)])
@pytest.mark.parametrize("n_rare", [5, 12, 30])
def test_a_rare_class_leaves_the_clusters_of_the_others(n_classes, n, n_rare, rng):
    y, logits = (
        rng.integers(n_classes, size=n + n_rare),
        rng.normal(size=(n + n_rare, n_classes + 1)),
    )
    y[n:] = n_classes
    logits[np.arange(len(y)), y] += np.linspace(5, 1, n_classes + 1)[y]
    calibrator = Calibrator("lac", logits=True, class_conditional="clustered", fallback="marginal")
    with warnings.catch_warnings(action="ignore"):
        with_rare = len(set(calibrator.fit(logits, y).threshold_[:-1]))
    without = len(set(calibrator.fit(logits[:n], y[:n]).threshold_[:-1]))
    assert with_rare >= without - 1 >= 9
