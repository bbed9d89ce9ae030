import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from conformal import ConformalWarning
from conformal.sklearn import ConformalClassifier, ConformalRegressor


@pytest.fixture
def table(rng):
    X = rng.normal(size=(200, 3))
    return X, X @ [3, 0, -1] + rng.normal(size=200)


def test_features_are_matched_by_name(table):
    frame, y = pd.DataFrame(table[0], columns=["a b", "c", "d"]), table[1]
    model = ConformalRegressor(LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1)).fit(frame, y)
    moved = frame[["d", "a b", "c"]]
    assert np.array_equal(model.predict_interval(moved).upper, model.predict_interval(frame).upper)


class Adapter(RegressorMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def predict(self, X):
        return self.function(X)


def test_a_small_refit_behind_a_function_is_noticed(table):
    X, y = table[0], 1013 + table[1] / 10
    inner = Ridge().fit(X, y)
    model = ConformalRegressor(Adapter(lambda X: inner.predict(X)), cv="prefit").fit(X, y)
    model.predict_interval(X)
    inner.fit(X, y + 0.1)
    with pytest.raises(ValueError, match="other outputs"):
        model.predict_interval(X)


def test_weights_reach_a_pipelines_last_step(table, rng):
    weights = rng.exponential(size=200)
    model = ConformalRegressor(make_pipeline(StandardScaler(), Ridge()), random_state=0)
    plain = model.fit(*table, sample_weight=None).predict(table[0])
    expected = model.fit(*table, ridge__sample_weight=weights).predict(table[0])
    assert np.array_equal(model.fit(*table, sample_weight=weights).predict(table[0]), expected)
    assert not np.allclose(plain, expected)


def test_weights_that_nothing_takes_warn(table):
    prefit = ConformalRegressor(Ridge().fit(*table), cv="prefit")
    for model in prefit, ConformalRegressor(KNeighborsRegressor()):
        with pytest.warns(ConformalWarning, match="sample_weight"):
            model.fit(*table, sample_weight=np.ones(200))


def test_groups_reach_an_inner_search(table):
    search = GridSearchCV(Ridge(), {"alpha": [1, 1e6]}, cv=GroupKFold(3))
    model = ConformalRegressor(search).fit(*table, groups=np.arange(200) // 2)
    assert model.estimators_[0].best_params_ == {"alpha": 1}


def test_routing_to_a_prefit_model_and_past_a_refusal(table, rng):
    with config_context(enable_metadata_routing=True):
        prefit = ConformalRegressor(FrozenEstimator(Ridge().fit(*table)), cv="prefit")
        params = {"groups": np.arange(200) % 20}
        assert cross_val_score(prefit, *table, cv=GroupKFold(2), params=params).min() > 0.8
        model = ConformalRegressor(Ridge().set_fit_request(sample_weight=False), random_state=0)
        expected = model.fit(*table).predict(table[0])
        with pytest.warns(ConformalWarning, match="could not be routed"):
            model.fit(*table, sample_weight=rng.exponential(size=200))
        assert np.array_equal(model.predict(table[0]), expected)


def test_frozen_classifiers_take_kernels_and_names(table):
    X, y = table[0], (table[1] > 0).astype(int)
    kernel = X @ X[:80].T
    svc = FrozenEstimator(SVC(kernel="precomputed").fit(kernel[:80], y[:80]))
    model = ConformalClassifier(svc).fit(kernel[80:], y[80:])
    assert np.array_equal(model.predict(kernel), svc.predict(kernel))
    names, coded = np.array(["low", "high"]), FrozenEstimator(LogisticRegression().fit(X, y))
    model = ConformalClassifier(coded, calibrator_params={"classes": names}).fit(X, names[y])
    assert np.array_equal(model.predict(X), names[coded.predict(X)])


def test_a_frozen_voter_cannot_learn_the_spread(table):
    voting = VotingRegressor([("frozen", FrozenEstimator(Ridge().fit(*table)))])
    with pytest.warns(ConformalWarning, match="frozen part"):
        ConformalRegressor(voting, nonconformity="scaled_ad").fit(*table)


def test_exact_predictions_under_a_logarithm(table):
    tree = TransformedTargetRegressor(DecisionTreeRegressor(), func=np.log, inverse_func=np.exp)
    X, y = table[0], 1.0 + (table[1] > 0)
    model = ConformalRegressor(tree, nonconformity="scaled_ad", random_state=0).fit(X, y)
    assert np.isfinite(model.predict_interval(X).upper).all()
