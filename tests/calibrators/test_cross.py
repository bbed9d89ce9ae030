import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.regression import CrossConformalRegressor
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold

import conformal
import oracle
from conformal import Calibrator, ConformalWarning, CrossCalibrator
from problems import ALL, CLASSIFICATION, arrays, assert_same, problem

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def plus_interval(by_row, low_scores, high_scores, alpha):
    """The definition, from a (calibration rows, new rows) matrix of predictions."""
    lower = [-oracle.quantile(low_scores - column, alpha) for column in by_row.T]
    return np.c_[lower, [oracle.quantile(column + high_scores, alpha) for column in by_row.T]]


@pytest.mark.parametrize("name", ["absolute_difference", "difference", "user_squared"])
@given(rng=seeds, n_folds=st.sampled_from([1, 2, 7, 90]), alpha=st.sampled_from([0.1, 0.3, 0.6]))
def test_cv_plus_matches_its_definition(name, rng, n_folds, alpha):
    folds = np.r_[np.arange(n_folds), (rng.random(90 - n_folds) ** 3 * n_folds).astype(int)]
    y, new = rng.normal(size=90).round(1), rng.normal(size=(n_folds, 6)).round(1)
    found = CrossCalibrator(name, alpha).fit(0 * y, y, folds=folds).predict(new)
    tails = (-y, y, alpha / 2) if name == "difference" else (abs(y), abs(y), alpha)
    np.testing.assert_allclose(arrays(found), plus_interval(new[folds], *tails), atol=1e-12)


@pytest.mark.parametrize("name", CLASSIFICATION)
@given(rng=seeds, n_folds=st.sampled_from([3, 39]))
def test_cross_conformal_sets_match_their_definition(name, rng, n_folds):
    folds, new = (
        np.arange(39) % n_folds,
        [problem(name, rng, 4, tied=True)[0] for _ in range(n_folds)],
    )
    calibrator = CrossCalibrator(name, 0.3).fit(*problem(name, rng, 39, tied=True), folds=folds)
    scores = np.array(
        [calibrator.score(rows.repeat(5, axis=0), list(range(5)) * 4) for rows in new]
    )
    as_strange = (calibrator.scores_[:, None] >= scores[folds]).sum(axis=0)
    np.testing.assert_array_equal(calibrator.predict(new).mask.ravel(), 1 + as_strange > 12)


@given(rng=seeds)
def test_the_bootstrap_matches_its_definition(rng):
    in_bag = rng.multinomial(40, np.full(40, 1 / 40), size=30)
    old, new, y = rng.normal(size=(30, 40)), rng.normal(size=(30, 5)), rng.normal(size=40)
    left_out = in_bag.T == 0
    scores = abs(y - [old[rows, i].mean() for i, rows in enumerate(left_out)])
    expected = plus_interval(
        np.array([new[rows].mean(axis=0) for rows in left_out]), scores, scores, 0.1
    )
    found = CrossCalibrator("absolute_difference").fit(old, y, in_bag=in_bag).predict(new)
    np.testing.assert_allclose(arrays(found), expected, atol=1e-12)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("way", ["folds", "jackknife", "bootstrap"])
def test_equal_models_give_the_split_result_and_it_saves(name, way, rng, tmp_path):
    (y_pred, y), ids = problem(name, rng, 40), np.arange(40)
    calibrator = CrossCalibrator(name, 0.2)
    if way == "bootstrap":
        calibrator.fit([y_pred] * 2, y, in_bag=[ids % 2, 1 - ids % 2], ids=ids)
    else:
        calibrator.fit(
            y_pred, y, folds=np.tile(["b", "a"], 20) if way == "folds" else None, ids=ids
        )
    calibrator.save(tmp_path / "cross")
    expected = Calibrator(name, 0.2).fit(y_pred, y, ids=ids).predict(y_pred, ids=ids)
    loaded = conformal.load(tmp_path / "cross")
    assert_same(loaded.predict([y_pred] * len(loaded.folds_), ids=ids), expected)


def test_cv_plus_agrees_with_mapie():
    X, y = load_diabetes(return_X_y=True)
    X, y, new, splitter = X[:304], y[:304], X[304:], KFold(8)
    theirs = CrossConformalRegressor(LinearRegression(), cv=splitter).fit_conformalize(X, y)
    folds = np.arange(304) // 38
    models = [LinearRegression().fit(X[train], y[train]) for train, _ in splitter.split(X)]
    out_of_fold = np.concatenate([m.predict(X[folds == f]) for f, m in enumerate(models)])
    ours = CrossCalibrator("absolute_difference").fit(out_of_fold, y, folds=folds)
    found = ours.predict([model.predict(new) for model in models])
    np.testing.assert_allclose(arrays(found), theirs.predict_interval(new)[1][:, :, 0], 0, 1e-9)


@pytest.mark.parametrize("way", ["jackknife", "folds", "bootstrap", "sets"])
def test_coverage_with_an_unstable_model(way, rng):
    """Least squares with nearly as many features as rows, where the plain jackknife fails."""
    covered, n = [], 30
    for _ in range(150):
        X = rng.normal(size=(n + 40, 22))
        y = X[:, 0] + rng.normal(size=n + 40)
        folds = np.arange(n) % (n if way == "jackknife" else 10)
        drawn = [np.flatnonzero(folds != f) for f in range(folds.max() + 1)]
        if way == "bootstrap":
            drawn = rng.integers(n, size=(40, n))
        outputs = np.array([X @ np.linalg.lstsq(X[rows], y[rows])[0] for rows in drawn])
        calibrator = CrossCalibrator("absolute_difference")
        if way == "sets":
            calibrator, y = CrossCalibrator("lac", logits=True), y > 0
        if way == "bootstrap":
            calibrator.fit(
                outputs[:, :n], y[:n], in_bag=[np.bincount(d, minlength=n) for d in drawn]
            )
        else:
            calibrator.fit(outputs[folds, np.arange(n)], y[:n], folds=folds)
        covered.append(calibrator.predict(outputs[:, n:]).contains(y[n:]).mean())
    assert 0.8 <= np.mean(covered) < 0.99


def test_no_matrix_of_calibration_by_test_rows(rng):
    y, new = rng.normal(size=50_000), rng.normal(size=(10, 50_000))
    tracemalloc.start()
    CrossCalibrator("absolute_difference").fit(0 * y, y, folds=np.arange(50_000) % 10).predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6


@pytest.mark.filterwarnings("ignore:alpha=.* is the share")
def test_options_and_errors(rng):
    probs, y = problem("lac", rng, 40)
    filled = CrossCalibrator("lac", 0.9, allow_empty=False).fit(probs, y, folds=np.arange(40) % 2)
    np.testing.assert_array_equal(filled.predict([probs, probs]).decide(), probs.argmax(axis=1))
    with pytest.raises(ValueError, match="outputs of 2 models"):
        filled.predict(probs)
    with pytest.raises(ValueError, match=r"model 1 has NaN.*first: 0"):
        filled.predict([probs, probs * np.nan])
    with pytest.raises(ValueError, match="bincount"):
        filled.fit([probs] * 2, y, in_bag=rng.integers(40, size=(2, 40)))
    with pytest.warns(ConformalWarning, match=r"Every model drew 1 of 40"):
        filled.fit([probs] * 2, y, in_bag=[np.ones(40), np.arange(40) == 3])
    with pytest.warns(ConformalWarning, match="at least 9"):
        few = CrossCalibrator("absolute_difference").fit([0, 0], [1, 2])
    assert few.predict([[0], [0]]).width == np.inf
