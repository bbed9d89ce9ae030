"""The wrappers take what `CalibratedClassifierCV` and `cross_val_score` take."""

import threading
import tracemalloc

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingRegressor, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier, XGBRegressor

import oracle
from conformal import Calibrator, ConformalWarning, get_score, register_score
from conformal.sklearn import ConformalClassifier, ConformalRegressor
from problems import arrays, assert_same

X, Y = make_blobs(240, centers=3, cluster_std=3, random_state=0)
NAMES = np.array(["ash", "elm", "oak"])
VALUES = X @ [1, 2] + np.random.default_rng(0).normal(size=240)
FOLD = np.arange(240) % 3
MASKS = [(k != FOLD, k == FOLD) for k in range(3)]
POSITIONS = [tuple(map(np.flatnonzero, split)) for split in MASKS]
SPLITS = {
    "masks": lambda: MASKS,
    "series": lambda: [tuple(map(pd.Series, split)) for split in MASKS],
    "lists": lambda: [[rows.tolist() for rows in split] for split in POSITIONS],
    "from the end": lambda: [(train - 240, test) for train, test in POSITIONS],
    "generator": lambda: iter(POSITIONS),
    "splitter": lambda: ms.PredefinedSplit(FOLD),
}


@pytest.mark.parametrize("cv", SPLITS.values(), ids=SPLITS)
def test_splits_in_every_form(cv):
    assert len(ms.cross_val_score(Ridge(), X, VALUES, cv=cv())) == 3
    assert len(CalibratedClassifierCV(GaussianNB(), cv=cv()).fit(X, Y).calibrated_classifiers_) == 3
    errors = abs(VALUES - ms.cross_val_predict(Ridge(), X, VALUES, cv=POSITIONS))
    found = ConformalRegressor(Ridge(), cv=cv()).fit(X, VALUES).calibrator_.scores_
    np.testing.assert_allclose(found, errors[np.argsort(FOLD, kind="stable")])


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([(FOLD > 0, FOLD < 2)], "also tests on"),
        ([(np.arange(-120, 0), np.arange(121))], "also tests on"),
        ([(FOLD > 0, np.arange(2, 240, 3))], "also tests on"),
        ([(FOLD > 0, [])], "without rows"),
        (iter([]), "generator"),
        ([(FOLD > 0, [240])], "positions or masks"),
    ],
)
def test_splits_that_cannot_be_used(cv, message):
    with pytest.raises(ValueError, match=message):
        ConformalRegressor(Ridge(), cv=cv).fit(X, VALUES)


def test_no_cv_repeated_rows_and_straddling_groups():
    assert len(ConformalRegressor(Ridge(), cv=None).fit(X, VALUES).estimators_) == 5
    twice = [(np.arange(100), np.tile(np.arange(100, 150), 2))]
    assert ConformalRegressor(Ridge(), cv=twice).fit(X, VALUES).calibrator_.n_ == 50
    with pytest.warns(ConformalWarning, match="both sides"):
        ConformalRegressor(Ridge(), cv=MASKS).fit(X, VALUES, groups=np.arange(240) // 6)


@pytest.mark.parametrize("cv", [0.3, 3])
def test_precomputed_kernels(cv):
    kernel, new = X[:200] @ X[:200].T, X[200:] @ X[:200].T
    assert ms.cross_val_score(SVC(kernel="precomputed"), kernel, Y[:200], cv=2).min() > 0.4
    ours, plain = (
        ConformalClassifier(SVC(kernel=k), cv=cv, random_state=0) for k in ("precomputed", "linear")
    )
    assert_same(
        ours.fit(kernel, Y[:200]).predict_set(new), plain.fit(X[:200], Y[:200]).predict_set(X[200:])
    )
    np.testing.assert_array_equal(ours.predict(new), plain.predict(X[200:]))
    with pytest.raises(ValueError, match="each of the 200 rows"):
        ours.predict_set(new[:, :150])
    ours, plain = (
        ConformalRegressor(KernelRidge(kernel=k), nonconformity="scaled_ad", cv=cv, random_state=0)
        for k in ("precomputed", "linear")
    )
    found = ours.fit(kernel, VALUES[:200]).predict_interval(new)
    np.testing.assert_allclose(
        arrays(found), arrays(plain.fit(X[:200], VALUES[:200]).predict_interval(X[200:])), 1e-6
    )


class Recording(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **arguments):
        self.arguments_ = {name: repr(value) for name, value in arguments.items()}
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_fit_arguments_are_cut_as_cross_validate_cuts_them():
    params = {
        "array": VALUES,
        "series": pd.Series(VALUES, index=np.arange(240)[::-1]),
        "frame": pd.DataFrame(X),
        "rows": VALUES.tolist(),
        "sparse": sparse.coo_matrix(X),
        "scalar": 2.0,
        "short": [1, 2],
        "mapping": {1: 2},
        "function": print,
    }
    theirs = ms.cross_validate(
        Recording(), X, VALUES, cv=POSITIONS, params=params, return_estimator=True
    )
    ours = ConformalRegressor(Recording(), cv=POSITIONS).fit(X, VALUES, **params)
    assert [each.arguments_ for each in ours.estimators_] == [
        each.arguments_ for each in theirs["estimator"]
    ]


def test_metadata_routing():
    weights, groups = np.linspace(0.01, 1, 240) ** 4, np.arange(240) // 2
    expected = (
        ConformalRegressor(Ridge(), nonconformity="scaled_ad", random_state=0)
        .fit(X, VALUES, sample_weight=weights, groups=groups)
        .predict_interval(X)
    )
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight="trust")
        model = ConformalRegressor(ridge, nonconformity="scaled_ad", random_state=0)
        search = ms.GridSearchCV(model, {"alpha": [0.1]}, cv=2).fit(
            X, VALUES, trust=weights, groups=groups
        )
        assert_same(search.best_estimator_.predict_interval(X), expected)
        with pytest.warns(ConformalWarning, match="could not be routed"):
            model.set_params(estimator=Ridge()).fit(X, VALUES, sample_weight=weights, groups=groups)
        assert_same(model.predict_interval(X), expected)


class Reshaped(GaussianNB):
    def __init__(self, form=None):
        super().__init__()
        self.form = form

    def predict_proba(self, X):
        return FORMS[self.form](super().predict_proba(X), self.classes_)


FORMS = {
    "flat": lambda p, classes: p[:, 1],
    "column": lambda p, classes: p[:, 1:],
    "lists": lambda p, classes: p.tolist(),
    "tensor": lambda p, classes: torch.tensor(p, requires_grad=True),
    "moved frame": lambda p, classes: pd.DataFrame(p, columns=classes).iloc[:, ::-1],
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cv", [0.3, 3])
def test_every_form_of_output(form, cv):
    ours, plain = (
        ConformalClassifier(model, cv=cv, random_state=0).fit(X, NAMES[Y % 2])
        for model in (Reshaped(form), GaussianNB())
    )
    np.testing.assert_allclose(ours.calibrator_.scores_, plain.calibrator_.scores_, atol=1e-12)
    np.testing.assert_allclose(ours.predict_proba(X), plain.predict_proba(X), atol=1e-12)


@pytest.mark.parametrize(
    "wrap", [lambda svc: svc, make_pipeline, lambda svc: ms.GridSearchCV(svc, {}, cv=2)]
)
def test_one_vs_one_scores(wrap):
    ours, plain = (
        ConformalClassifier(wrap(SVC(decision_function_shape=shape)), cv=3, random_state=0).fit(
            X, Y
        )
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(ours.calibrator_.scores_, plain.calibrator_.scores_)
    assert not hasattr(ours, "predict_proba")


def test_a_stack_has_its_methods_only_once_fitted():
    stack = StackingClassifier([("linear", RidgeClassifier()), ("bayes", GaussianNB())])
    model = ConformalClassifier(stack, cv=[POSITIONS[0]]).fit(X, Y)
    probs, test = model.estimators_[0].predict_proba(X), POSITIONS[0][1]
    assert_same(model.predict_set(X), Calibrator("lac").fit(probs[test], Y[test]).predict(probs))
    np.testing.assert_array_equal(model.predict_proba(X), probs)


@pytest.mark.parametrize(
    "booster",
    [XGBClassifier(n_estimators=5, n_jobs=1), LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1)],
)
@pytest.mark.parametrize("cv", [[POSITIONS[0]], POSITIONS])
@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_boosters_with_a_class_that_a_split_lacks(booster, cv):
    y = np.where(np.arange(240) == 0, 1, np.take([0, 2, 3], Y))
    quiet = {"verbose": False} if isinstance(booster, XGBClassifier) else {}
    model = ConformalClassifier(booster, cv=cv).fit(X, y, eval_set=[(X[:30], y[:30])], **quiet)
    probs, train = model.predict_proba(X), POSITIONS[0][0]
    assert model.predict_set(X).classes.tolist() == [0, 1, 2, 3]
    np.testing.assert_array_equal(model.predict(X), probs.argmax(axis=1))
    if len(cv) == 1:
        alone = sklearn.clone(booster).fit(X[train], Y[train]).predict_proba(X)
        np.testing.assert_allclose(probs, np.insert(alone, 1, 0, axis=1))


@pytest.mark.parametrize("way", ["prefit", "frozen"])
def test_labels_that_a_fitted_model_does_not_know(way):
    fitted = LogisticRegression().fit(X, Y)
    model = (
        ConformalClassifier(fitted, cv="prefit")
        if way == "prefit"
        else ConformalClassifier(FrozenEstimator(fitted))
    )
    with pytest.raises(
        ValueError, match="'ash', 'elm', 'oak', but the fitted model knows only 0, 1, 2"
    ):
        model.fit(X, NAMES[Y])
    with pytest.warns(ConformalWarning, match="y has 7, but"):
        assert model.fit(X, np.r_[7, Y[1:]]).classes_.tolist() == [0, 1, 2, 7]
    assert model.fit(X[Y < 2], Y[Y < 2]).predict_set(X).mask.shape == (240, 3)


class Foreign:
    """A model that is not scikit-learn's, has no classes_, and cannot be copied."""

    def __init__(self, inner):
        self.predict_proba, self.lock = inner.predict_proba, threading.Lock()


def test_classes_name_or_order_a_prefit_models_columns():
    fitted = LogisticRegression().fit(X, Y)
    expected = Calibrator("lac").fit(fitted.predict_proba(X), Y).predict(fitted.predict_proba(X))
    for inner in fitted, Foreign(fitted):
        model = ConformalClassifier(inner, cv="prefit", calibrator_params={"classes": NAMES}).fit(
            X, NAMES[Y]
        )
        assert_same(model.predict_set(X), expected)
        np.testing.assert_array_equal(model.predict(X), NAMES[fitted.predict(X)])
    model = ConformalClassifier(fitted, cv="prefit", calibrator_params={"classes": [2, 0, 1]}).fit(
        X, Y
    )
    np.testing.assert_array_equal(model.predict_set(X).mask, expected.mask[:, [2, 0, 1]])
    with pytest.raises(ValueError, match="no classes_"):
        ConformalClassifier(Foreign(fitted), cv="prefit").fit(X, Y)


def test_a_later_refit_of_the_users_model():
    inner = LogisticRegression().fit(X, Y)
    copied = [
        ConformalClassifier(inner, cv="prefit"),
        ConformalClassifier(make_pipeline(FrozenEstimator(inner)), cv=3),
    ]
    before = [model.fit(X, Y).predict_set(X) for model in copied]
    watched = ConformalClassifier(
        Foreign(inner), cv="prefit", calibrator_params={"classes": range(3)}
    ).fit(X, Y)
    assert_same(watched.predict_set(X), before[0])
    inner.fit(X, Y[::-1])
    for model, sets in zip(copied, before, strict=True):
        assert_same(model.predict_set(X), sets)
    with pytest.raises(ValueError, match="other outputs than when it was calibrated"):
        watched.predict_set(X)


def test_a_prefit_model_whose_state_is_private():
    class Loaded(ClassifierMixin, BaseEstimator):
        classes_ = property(lambda self: self._inner.classes_)

        def fit(self, X, y):
            self._inner = GaussianNB().fit(X, y)
            return self

        def predict_proba(self, X):
            return self._inner.predict_proba(X)

    assert ConformalClassifier(Loaded().fit(X, Y), cv="prefit").fit(X, Y).calibrator_.n_ == 240
    with pytest.raises(ValueError, match="must be fitted"):
        ConformalClassifier(Loaded(), cv="prefit").fit(X, Y)


def two_noises(rng, n):
    X = rng.normal(size=(n, 2))
    return X, 100 + rng.normal(size=n) * np.where(X[:, 0] > 0, 3, 0.5)


@pytest.mark.parametrize(
    "booster",
    [
        XGBRegressor(n_estimators=40, max_depth=2, n_jobs=1),
        CatBoostRegressor(
            iterations=80,
            depth=2,
            learning_rate=0.3,
            objective="RMSE",
            thread_count=1,
            verbose=0,
            allow_writing_files=False,
        ),
        LGBMRegressor(n_estimators=60, num_leaves=4, n_jobs=1, verbose=-1, loss="l2"),
        LGBMRegressor(
            n_estimators=60, num_leaves=4, n_jobs=1, verbose=-1, application="huber", metric="l1"
        ),
        TransformedTargetRegressor(
            HistGradientBoostingRegressor(max_iter=60, max_depth=2),
            func=np.log,
            inverse_func=np.exp,
        ),
    ],
    ids=["xgboost", "catboost", "lightgbm loss", "lightgbm application", "transformed"],
)
@pytest.mark.filterwarnings("ignore:Found '")
def test_quantile_models_are_aimed_at_their_quantiles(booster, rng):
    model = ConformalRegressor(booster, nonconformity="cqr", random_state=0).fit(
        *two_noises(rng, 2000)
    )
    # The models' own quantiles cover about 90%, so they need hardly any correction.
    assert (model.calibrator_.scores_ <= 0).mean() == pytest.approx(
        0.9, abs=4 * np.sqrt(0.09 / 500 + 0.09 / 1500)
    )


@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "in a pipeline", "head start"])
@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_the_spread_model_learns_the_errors(library, rng):
    (X, y), watched = two_noises(rng, 2000), [two_noises(rng, 300)]
    booster = XGBRegressor(n_estimators=40, max_depth=2, early_stopping_rounds=3, n_jobs=1)
    booster, params = {
        "xgboost": (booster, {"eval_set": watched, "verbose": False}),
        "lightgbm": (
            LGBMRegressor(num_leaves=4, early_stopping_round=3, n_jobs=1, verbose=-1),
            {"eval_set": watched},
        ),
        "in a pipeline": (
            make_pipeline(booster),
            {"xgbregressor__eval_set": watched, "xgbregressor__verbose": False},
        ),
        "head start": (
            XGBRegressor(n_estimators=15, max_depth=2, n_jobs=1),
            {
                "xgb_model": XGBRegressor(n_estimators=20, max_depth=2, n_jobs=1)
                .fit(X, y)
                .get_booster()
            },
        ),
    }[library]
    model = ConformalRegressor(booster, nonconformity="scaled_ad", random_state=0).fit(
        X, y, **params
    )
    width, noisy = model.predict_interval(X).width, X[:, 0] > 0
    assert 4 < width[noisy].mean() / width[~noisy].mean() < 8  # the noise is six times as large


@pytest.mark.parametrize("score", ["cqr", "scaled_ad"])
def test_a_frozen_estimator_cannot_be_its_own_helper(score):
    frozen = FrozenEstimator(HistGradientBoostingRegressor(max_iter=2).fit(X, VALUES))
    with pytest.raises(ValueError, match="frozen estimator cannot be fitted to another target"):
        ConformalRegressor(frozen, nonconformity=score).fit(X, VALUES)


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
@pytest.mark.filterwarnings("ignore:os.fork", "ignore:.*multi-threaded")
def test_a_users_score_on_every_back_end(backend):
    cubed = register_score("cubed", task="regression")(lambda y_pred, y: abs(y - y_pred) ** 3)
    for score in "cubed", cubed if backend != "multiprocessing" else get_score("cubed"):
        model = ConformalRegressor(Ridge(), nonconformity=score, cv=2, random_state=0)
        expected = sklearn.clone(model).fit(X, VALUES).calibrator_.scores_
        with joblib.parallel_config(backend):
            found = model.set_params(n_jobs=2).fit(X, VALUES).calibrator_.scores_
            inside = ms.cross_validate(
                model.set_params(n_jobs=None),
                X,
                VALUES,
                cv=2,
                n_jobs=2,
                return_estimator=True,
                error_score="raise",
            )
        np.testing.assert_allclose(found, expected)
        assert inside["estimator"][0].calibrator_.score == get_score("cubed")


def test_coverage_by_group(rng):
    (X, y), (train, test) = two_noises(rng, 240), POSITIONS[0]
    noisy = pd.Series(X[:, 0] > 0, index=np.arange(240)[::-1])
    model = ConformalRegressor(Ridge(), cv=[(train, test)]).fit(X, y, coverage_groups=noisy)
    errors, widths = (
        abs(y - model.predict(X))[test],
        model.predict_interval(X, coverage_groups=noisy).width,
    )
    for group in False, True:
        assert widths[noisy == group] == pytest.approx(
            2 * oracle.quantile(errors[noisy.iloc[test] == group], 0.1)
        )
    with pytest.raises(ValueError, match="coverage_groups were passed to fit"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="need one split"):
        ConformalRegressor(Ridge(), cv=3).fit(X, y, coverage_groups=noisy)


def test_the_names_of_several_targets():
    y = pd.DataFrame({"near": VALUES, "far": 1000 + VALUES})
    intervals = ConformalRegressor(Ridge()).fit(X, y).predict_interval(X)
    np.testing.assert_array_equal(
        intervals.contains(y[["far", "near"]]), intervals.contains(y.to_numpy())
    )


def test_xgboost_inside_a_search_takes_names_as_labels(rng):
    X, y = rng.normal(size=(80, 2)), np.array(["cat", "owl"] * 40)
    X[:, 0] = y == "owl"
    search = ms.GridSearchCV(XGBClassifier(n_estimators=3), {"max_depth": [1]}, cv=2)
    np.testing.assert_array_equal(ConformalClassifier(search).fit(X, y).predict(X), y)


@pytest.mark.parametrize(("dtype", "kind"), [("boolean", "b"), ("Int64", "i")])
def test_nullable_labels_keep_their_kind(dtype, kind, rng):
    X, y = rng.normal(size=(80, 2)), pd.Series([0, 1] * 40).astype(dtype)
    model = ConformalClassifier(LogisticRegression()).fit(X, y)
    assert model.classes_.dtype.kind == model.predict(X).dtype.kind == kind


def test_a_coverage_group_that_misses_the_held_out_rows(rng):
    X, y, groups = rng.normal(size=(80, 2)), np.arange(80) % 2, ["rare"] + ["usual"] * 79
    model = ConformalClassifier(LogisticRegression(), cv=[(np.arange(40), np.arange(40, 80))])
    with pytest.warns(ConformalWarning, match="coverage_groups 'rare'.*fallback"):
        model.fit(X, y, coverage_groups=groups)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_prefit_model_gets_its_columns_in_the_order_of_its_training(rng, frozen):
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["age", "income"])
    y = 10 * X.age + rng.normal(size=300)
    model = LGBMRegressor(n_estimators=20, verbose=-1).fit(X, y)
    given, cv = (FrozenEstimator(model), 0.5) if frozen else (model, "prefit")
    straight, moved = (
        ConformalRegressor(given, cv=cv, random_state=0).fit(rows, y)
        for rows in (X, X.iloc[:, ::-1])
    )
    assert moved.calibrator_.threshold_ == straight.calibrator_.threshold_
    np.testing.assert_array_equal(moved.predict(X.iloc[:, ::-1]), model.predict(X))


def test_columns_that_a_pipeline_drops_may_change(rng):
    # Copied, as renaming does: in pandas 2 that changes the layout, and so the model's last bits.
    X = pd.DataFrame(rng.normal(size=(100, 3)), columns=["row_id", "age", "income"]).copy()
    model = make_pipeline(make_column_transformer((StandardScaler(), ["age", "income"])), Ridge())
    wrapper = ConformalRegressor(model).fit(X, X.age)
    other = X.rename(columns={"row_id": "request"})[["income", "request", "age"]]
    np.testing.assert_array_equal(wrapper.predict(other), wrapper.predict(X))


def test_a_spread_pipeline_gets_only_the_arguments_of_its_own_steps(rng):
    X, weights = rng.normal(size=(100, 2)), rng.random(100)
    y = X[:, 0] + rng.normal(size=100)
    wrapper = ConformalRegressor(
        make_pipeline(StandardScaler(), Ridge()),
        nonconformity="scaled_ad",
        spread_estimator=make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=2)),
        random_state=0,
    )
    weighted = wrapper.fit(X, y, ridge__sample_weight=weights).predict(X)
    assert not np.allclose(weighted, wrapper.fit(X, y).predict(X))


def test_one_long_label_in_a_list_takes_no_room_from_the_others(rng):
    X, y = rng.normal(size=(4000, 2)), ["a", "b"] * 1990 + ["c" * 10_000] * 20
    tracemalloc.start()
    ConformalClassifier(GaussianNB(), random_state=0).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_catboost_labels_come_as_one_column(rng):
    X, y = make_blobs(90, centers=3, random_state=0)
    model = CatBoostClassifier(iterations=3, verbose=0, allow_writing_files=False)
    assert ConformalClassifier(model).fit(X, y).predict(X).shape == (90,)


def test_lightgbm_may_weigh_a_class_that_a_split_lacks():
    X, y = make_blobs(90, centers=2, random_state=0)
    y[-1] = 2
    model = LGBMClassifier(n_estimators=3, verbose=-1, class_weight={0: 1, 1: 2, 2: 9})
    with pytest.warns(ConformalWarning, match="class_weight has 2"):
        wrapper = ConformalClassifier(model, cv=[(np.arange(45), np.arange(45, 90))]).fit(X, y)
    assert wrapper.predict_set(X).mask.shape == (90, 3)


@pytest.mark.parametrize("form", ["booster", "pipeline", "array at fit", "tuples", "rows"])
def test_training_names_are_found_in_every_form(rng, form):
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["age", "income"])
    y, moved = 10 * X.age + rng.normal(size=300), X.iloc[:, ::-1]
    model = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(X, y)
    given = {"booster": model.booster_, "pipeline": make_pipeline("passthrough", model)}
    new = {"tuples": list(moved.itertuples(index=False)), "rows": [r for _, r in moved.iterrows()]}
    wrapper = ConformalRegressor(given.get(form, model), cv="prefit")
    wrapper.fit(pd.DataFrame(X.to_numpy()) if form == "array at fit" else moved, y)
    expected = Calibrator("absolute_difference").fit(model.predict(X), y).predict(model.predict(X))
    assert_same(wrapper.predict_interval(new.get(form, moved)), expected)


def test_each_prefit_model_has_an_order_of_its_own(rng):
    X = pd.DataFrame(rng.integers(50, size=(100, 2)), columns=["age", "income"], dtype=float)
    y, moved = 10 * X.age + rng.normal(size=100), X.iloc[:, ::-1]
    low, high = Ridge().fit(moved, y - 1), Ridge().fit(X, y + 1)
    for model in low, high:  # whole numbers, whose products do not depend on the memory's layout
        model.coef_ = model.coef_.round()
    helpers = {"lower_estimator": low, "upper_estimator": high}
    wrapper = ConformalRegressor(high, nonconformity="cqr", cv="prefit", **helpers).fit(moved, y)
    pair = low.predict(moved), high.predict(X)
    assert_same(wrapper.predict_interval(X), Calibrator("cqr").fit(pair, y).predict(pair))


class Keep(TransformerMixin, BaseEstimator):
    def __init__(self, feature_names):
        self.feature_names = feature_names

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


def test_only_real_training_names_count(rng):
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["2019", "2020"])
    y, moved = 10 * X["2019"] + rng.normal(size=300), X.iloc[:, ::-1]
    assert ConformalRegressor(make_pipeline(Keep(list(moved)), Ridge())).fit(X, y).score(X, y) > 0.9
    wrapper = ConformalRegressor(LGBMRegressor(verbose=-1).fit(X, y).booster_, cv="prefit")
    assert wrapper.fit(moved, y).score(moved, y) > 0.9
    with pytest.warns(ConformalWarning, match="not the order of the frame"):
        wrapper.predict_interval(moved.to_numpy())
