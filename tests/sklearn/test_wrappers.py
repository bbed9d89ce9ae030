import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, QuantileRegressor, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from conformal import Calibrator, ConformalWarning, CrossCalibrator, evaluate, get_score
from conformal.lvq import PrototypeClassifier
from conformal.sklearn import ConformalClassifier, ConformalRegressor
from problems import assert_same


@parametrize_with_checks(
    [
        ConformalClassifier(LogisticRegression()),
        ConformalClassifier(LogisticRegression(), nonconformity="raps", cv=3),
        ConformalRegressor(Ridge()),
        ConformalRegressor(Ridge(), nonconformity="scaled_ad", cv=3),
    ]
)
@pytest.mark.filterwarnings("ignore")  # its data sets are too small to calibrate on
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def funnel(rng, n):
    X = rng.uniform(0, 4, (n, 1))
    return X, X[:, 0] + (0.1 + X[:, 0]) * rng.normal(size=n)


@pytest.mark.parametrize(
    ("score", "estimator"),
    [
        ("cqr", LGBMRegressor(n_estimators=40, verbose=-1, n_jobs=1)),
        ("cqr", HistGradientBoostingRegressor(max_iter=40)),
        ("cqr", GradientBoostingRegressor(n_estimators=40)),
        ("cqr", make_pipeline(StandardScaler(), QuantileRegressor(alpha=0))),
        ("user_band", QuantileRegressor(alpha=0)),
        ("scaled_ad", Ridge()),
        ("scaled_ad", KNeighborsRegressor(30, weights="distance")),  # no error on its own rows
    ],
)
def test_the_regressor_fits_its_own_helpers(score, estimator, rng):
    model = ConformalRegressor(estimator, nonconformity=score, random_state=0).fit(
        *funnel(rng, 1600)
    )
    X, y = funnel(rng, 3000)
    intervals = model.predict_interval(X)
    assert intervals.contains(y).mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 350))
    assert intervals.width[X[:, 0] > 3].mean() > 2 * intervals.width[X[:, 0] < 1].mean()


def test_prefit_is_the_plain_calibrator(rng):
    (X, y), (X_new, y_new) = funnel(rng, 200), funnel(rng, 99)
    low, mid, high = (QuantileRegressor(quantile=q, alpha=0).fit(X, y) for q in (0.1, 0.5, 0.9))
    model = ConformalRegressor(
        mid, nonconformity="cqr", cv="prefit", lower_estimator=low, upper_estimator=high
    )
    pair = low.predict(X_new), high.predict(X_new)
    expected = Calibrator("cqr").fit(pair, y_new).predict(pair, alpha=0.2)
    assert_same(model.fit(X_new, y_new).predict_interval(X_new, alpha=0.2), expected)
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(model).fit(X, y)
    assert (
        clone(ConformalRegressor(FrozenEstimator(mid), cv="prefit")).fit(X, y).calibrator_.n_ == 200
    )


def test_folds_are_the_cross_calibrator(capsys):
    X, y = load_diabetes(return_X_y=True)
    model = ConformalRegressor(Ridge(), cv=ms.KFold(2), n_jobs=2, verbose=True).fit(X, y)
    out_of_fold = ms.cross_val_predict(Ridge(), X, y, cv=2)
    expected = CrossCalibrator("absolute_difference").fit(
        out_of_fold, y, folds=np.arange(442) // 221
    )
    assert_same(
        model.predict_interval(X), expected.predict([e.predict(X) for e in model.estimators_])
    )
    progress = capsys.readouterr().err
    assert "2/2" in progress
    assert progress.count("\n") == 1


@pytest.mark.parametrize(
    ("cv", "n"),
    [
        (ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), 300),
        (ms.LeaveOneOut(), 300),
        ([(np.arange(100), np.arange(100, 300))], 200),
    ],
)
def test_any_splitter(cv, n, rng):
    model = ConformalRegressor(Ridge(), cv=cv).fit(*funnel(rng, 300))
    X, y = funnel(rng, 1000)
    assert model.calibrator_.n_ == n
    assert model.predict_interval(X).contains(y).mean() == pytest.approx(
        0.9, abs=4 * np.sqrt(0.09 / 165)
    )


@pytest.mark.parametrize("cv", [0.3, 3, ms.LeaveOneGroupOut()])
def test_groups_stay_together(cv, rng):
    groups = np.arange(120) % 40
    model = ConformalRegressor(KNeighborsRegressor(1), cv=cv, random_state=0)
    model.fit(groups[:, None], groups, groups=groups)
    assert model.calibrator_.scores_.min() >= 1  # a row's own group would predict it exactly


def test_splits_that_promise_little_warn(rng):
    with pytest.warns(ConformalWarning, match="OnlineCalibrator"):
        ConformalRegressor(Ridge(), cv=ms.TimeSeriesSplit(2)).fit(*funnel(rng, 90))
    with pytest.warns(ConformalWarning, match="only 1 groups"):
        ConformalRegressor(Ridge()).fit(*funnel(rng, 90), groups=list("abc") * 30)


def test_x_reaches_the_estimator_untouched_and_once(rng):
    seen = []

    class Watching(LogisticRegression):
        def fit(self, X, y, sample_weight):
            seen.append((X.dtypes.tolist(), (sample_weight == X["size"]).all()))
            return super().fit(X[["size"]], y)

        def predict_proba(self, X):
            seen.append(X)
            return super().predict_proba(X[["size"]])

    X = pd.DataFrame({"size": rng.random(60), "kind": pd.Categorical(["a", None] * 30)})
    model = ConformalClassifier(Watching()).fit(X, ["x", "y"] * 30, sample_weight=X["size"])
    assert seen[0] == (X.dtypes.tolist(), True)
    model.predict_set(X)
    assert len(seen) == 3
    assert seen[2] is X


@pytest.mark.parametrize(
    "estimator", [LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1), RidgeClassifier()]
)
@pytest.mark.parametrize("cv", [0.25, 4])
def test_a_frame_with_strings_and_a_rare_class(estimator, cv, rng):
    X = pd.DataFrame({"size": rng.normal(size=1600), "kind": rng.choice(["a", "b"], 1600)})
    y = pd.Series(np.where(X["size"] + rng.normal(size=1600) > 0, "tall", "short"))
    y[np.random.RandomState(0).permutation(800)[0]] = "rare"  # held out by this random_state
    encode = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = ConformalClassifier(make_pipeline(encode, estimator), cv=cv, random_state=0)
    sets = model.fit(X[:800], y[:800]).predict_set(X[800:])
    assert sets.classes.tolist() == ["rare", "short", "tall"]
    assert evaluate(sets, y[800:]).coverage == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 160))
    assert model.score(X[800:], y[800:]) > 0.65


def test_in_a_pipeline_and_a_search():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(
        StandardScaler(), ConformalClassifier(LogisticRegression(), random_state=0)
    )
    grid = {
        "conformalclassifier__estimator__C": [1e-4, 10],
        "conformalclassifier__nonconformity": ["lac", get_score("raps", k_reg=1)],
    }

    def smallness(fitted, X, y):
        return -fitted[-1].predict_set(fitted[:-1].transform(X)).sizes.mean()

    search = ms.GridSearchCV(pipeline, grid, scoring=smallness, cv=3).fit(X, y)
    assert search.best_params_["conformalclassifier__estimator__C"] == 10


def test_prototypes_give_their_distances():
    X, y = load_iris(return_X_y=True)
    prototypes = PrototypeClassifier([X[y == k].mean(axis=0) for k in range(3)], range(3))
    model = ConformalClassifier(prototypes, nonconformity="lvq_margin", cv="prefit").fit(X, y)
    distances = prototypes.distances(X)
    assert_same(model.predict_set(X), Calibrator("lvq_margin").fit(distances, y).predict(distances))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "cv must be"),
        ({"cv": "loo"}, "cv must be"),
        ({"cv": [(np.arange(40), np.arange(30, 50))]}, "also tests on"),
        ({"nonconformity": "lac"}, "ConformalClassifier"),
        ({"nonconformity": "cqr"}, "Ridge cannot be set to a quantile"),
        ({"nonconformity": "cqr", "cv": "prefit"}, "needs a fitted lower_estimator"),
        ({"spread_estimator": Ridge()}, "does not apply"),
        ({"calibrator_params": {"alpha": 0.2}}, "not in calibrator_params"),
        ({"alpha": 90}, "between 0 and 1"),
    ],
)
def test_bad_settings(options, message, rng):
    with pytest.raises(ValueError, match=message):
        ConformalRegressor(Ridge(), **options).fit(*funnel(rng, 50))
