import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from conformal import Calibrator, ConformalWarning
from conformal.sklearn import shift_weights


def test_coverage_returns_on_a_tilted_table(rng):
    X, y = load_diabetes(return_X_y=True)
    tilt, covered = np.exp(X[:, 2] / X[:, 2].std() * 0.7), []
    for seed in range(6):
        old, new = rng.choice(len(y), 800), rng.choice(len(y), 1200, p=tilt / tilt.sum())
        weights = shift_weights(X[old], X[new], random_state=seed)
        for at_fit, at_predict in (None, None), weights:
            calibrator = Calibrator("absolute_difference", 0.2).fit(0 * old, y[old], weights=at_fit)
            covered.append(calibrator.predict(0 * new, weights=at_predict).contains(y[new]).mean())
    plain, weighted = np.reshape(covered, (-1, 2)).mean(axis=0)
    assert plain < 0.7
    assert weighted == pytest.approx(0.8, abs=0.04)  # 3.5 standard errors, at 400 effective rows


def test_the_weights_are_the_density_ratio_on_one_scale(rng):
    old, new = rng.normal(size=3000), rng.normal(0.5, size=1000)
    for estimator in None, LogisticRegression():
        weights = np.concatenate(shift_weights(old, new, estimator=estimator, random_state=0))
        assert np.abs(np.log(weights) - (0.5 * np.r_[old, new] - 0.125)).mean() < 0.1


@pytest.mark.parametrize("new", [slice(400, 800), slice(400), slice(800)])
def test_no_shift_costs_few_rows_also_if_the_samples_share_some(new, rng):
    X = rng.normal(size=(800, 8))
    weights, _ = shift_weights(X[:400], X[new], random_state=0)
    assert weights.sum() ** 2 / (weights**2).sum() > 380


@pytest.mark.parametrize("share", [1, 0.3])
def test_samples_that_hardly_overlap(share, rng):
    old, new = rng.normal(size=(2, 400, 2))
    new[: int(400 * share), 0] += 10
    with pytest.warns(ConformalWarning, match="hardly overlap"):
        assert np.isfinite(shift_weights(old, new, random_state=0)).all()


def test_frames_with_categories_gaps_and_moved_columns(rng):
    old, new = (
        pd.DataFrame({"site": rng.choice(["a", "b"], 600, p=[p, 1 - p]), "age": rng.random(600)})
        for p in (0.25, 0.5)
    )
    new.loc[:9, "age"] = old.loc[:9, "age"] = np.nan
    by_name = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["site"])), LogisticRegression()
    )
    trees = HistGradientBoostingClassifier(max_depth=1, max_iter=40)
    for estimator, form in [
        (None, pd.DataFrame),
        (None, pl.from_pandas),
        (by_name, pd.DataFrame),
        (trees, lambda frame: frame.astype({"site": "category"})),
    ]:
        weights, _ = shift_weights(
            form(old), form(new[["age", "site"]]), estimator=estimator, random_state=0
        )
        means = pd.Series(weights).groupby(old.site).mean()
        np.testing.assert_allclose(means, new.site.value_counts() / old.site.value_counts(), 0.15)


def test_other_containers_give_the_same_weights(rng):
    old, new = rng.normal(size=(2, 60, 2))
    options = {"estimator": LogisticRegression(), "random_state": 0}
    for form in sparse.csr_array, np.ndarray.tolist, pd.DataFrame:
        found = shift_weights(form(old), form(new), **options)
        np.testing.assert_allclose(found, shift_weights(old, new, **options))
    with pytest.raises(ValueError, match="same columns"):
        shift_weights(old, new[:, :1])
    with pytest.raises(ValueError, match="at least 10 of each"):
        shift_weights(old, new[:3])


def test_an_estimator_gets_texts_and_dates_as_they_came():
    old, new = ["cat"] * 300 + ["owl"] * 100, ["cat", "owl"] * 200
    by_word = make_pipeline(CountVectorizer(), LogisticRegression(C=100))
    by_month = make_pipeline(FunctionTransformer(lambda X: X.day.dt.month.to_frame()), by_word[1])
    days = [
        pd.DataFrame({"day": pd.to_datetime([f"2024-0{1 + (w == 'owl')}" for w in words])})
        for words in (old, new)
    ]
    for estimator, samples in (by_word, (old, new)), (by_month, days):
        weights, _ = shift_weights(*samples, estimator=estimator)
        np.testing.assert_allclose(weights[[0, -1]], [2 / 3, 2], 0.02)
