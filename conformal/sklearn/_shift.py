"""Estimates the weights for covariate shift, by telling two samples apart."""

import math
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_random_state

from conformal._errors import warn
from conformal._inputs.features import FeatureTable
from conformal._inputs.frames import Columns, names_of
from conformal._inputs.names import column_order
from conformal._typing import Array, ArrayLike, FloatArray

_FOLDS = 5
# A warning needs this share of the new rows to be this many times rarer in calibration.
_MANY, _RARER = 0.1, 20


def shift_weights(
    X_calibration: ArrayLike, X_new: ArrayLike, *, estimator: Any = None, random_state: Any = None
) -> tuple[FloatArray, FloatArray]:
    """Estimate how much more common each row's features are in use than in calibration.

    Each row's weight is the odds that it is new, from a classifier that did not see it. Since the
    weights are estimates, the coverage that they give is approximate.

    Args:
        X_calibration: The features of the calibration rows.
        X_new: Those of the rows to predict for. No labels are needed.
        estimator: A classifier with `predict_proba` that takes these features. By default, a blend
            of logistic regression and boosting, which takes categories and missing values.
        random_state: For the folds, and the default classifier.

    Returns:
        The `weights` for `fit` and those for `predict`, on one scale.
    """
    X, sizes = (_coded if estimator is None else _stacked)(X_calibration, X_new)
    if min(sizes) < 2 * _FOLDS:
        raise ValueError(
            f"There are {sizes[0]} calibration rows and {sizes[1]} new ones. Pass at least "
            f"{2 * _FOLDS} of each, and better some hundreds."
        )
    is_new, rng = np.repeat([0, 1], sizes), check_random_state(random_state)
    folds = PredefinedSplit(_folds(X, is_new, rng))

    def log_odds(classifier: Any, inputs: Any) -> Array:
        chance = cross_val_predict(classifier, inputs, is_new, cv=folds, method="predict_proba")
        least = 0.1 / len(is_new)  # no sample can show that anything is impossible
        return logit(chance[:, 1].astype(float).clip(least, 1 - least))

    if estimator is None:
        linear = make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression(max_iter=500))
        trees = HistGradientBoostingClassifier(max_depth=3, max_iter=60, random_state=rng)
        # Odds that are only noise get no weight in the blend, and so cost no effective rows.
        X, estimator = np.c_[log_odds(linear, X), log_odds(trees, X)], LogisticRegression()
    weights = np.exp(log_odds(estimator, X)) * sizes[0] / sizes[1]
    for_fit, for_predict = np.split(weights, sizes[:1])
    if (share := np.mean(for_predict > _RARER * max(np.median(for_fit), 1))) > _MANY:
        warn(
            f"The two samples hardly overlap: {share:.0%} of the new rows are of a kind that is "
            f"over {_RARER} times rarer in calibration. Weights cannot make up for that. Label "
            "some new rows, or leave out features such as dates and ids that give the sample away."
        )
    return for_fit, for_predict


def _folds(X: Any, is_new: Array, rng: Any) -> Array:
    """Deal out each sample evenly, but a row that is in both with its twin.

    Otherwise the twin's opposite label would give the row away.
    """
    if sparse.issparse(X):
        rows = X @ np.random.default_rng(0).random(X.shape[1])
    elif isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        rows = frame.rows()
    else:
        rows = X.tolist() if isinstance(X, np.ndarray) else X
    numbers: dict[str, int] = {}
    kinds = np.array([numbers.setdefault(str(row), len(numbers)) for row in rows])
    n_old, n_new = counts = [np.bincount(kinds, is_new == side).astype(int) for side in (0, 1)]
    order, first = np.lexsort([rng.random(len(n_old)), n_old, n_new]), np.empty_like(n_old)
    first[order] = np.maximum(*counts)[order].cumsum()
    keys = 2 * kinds + is_new
    by_key = np.argsort(keys, kind="stable")
    copies_before = by_key.argsort() - np.searchsorted(keys[by_key], keys)
    return (first[kinds] + copies_before) % _FOLDS


def _coded(old: Any, new: Any) -> tuple[Array, list[int]]:
    """Stack two tables as numbers."""
    first, second = FeatureTable(old, name="X_calibration"), FeatureTable(new, name="X_new")
    _require_as_wide(len(first.columns), len(second.columns))
    sizes = [len(first.columns[0]), len(second.columns[0])]
    order = column_order("X_new", second.names, first.names, strict=True)
    others = [second.columns[at] for at in order] if order else second.columns
    columns = [np.concatenate(pair) for pair in zip(first.columns, others, strict=True)]
    table = FeatureTable(Columns(tuple(range(len(columns))), columns))
    coding = table.learn_coding(np.arange(sum(sizes)))
    return np.column_stack(table.coded(coding)).astype(float), sizes


def _stacked(old: Any, new: Any) -> tuple[Any, list[int]]:
    """Stack two samples in their own container and dtypes, for the user's estimator."""
    if isinstance(old, list) and isinstance(new, list):
        return old + new, [len(old), len(new)]
    old, new = (each if hasattr(each, "shape") else np.asarray(each) for each in (old, new))
    _require_as_wide(math.prod(old.shape[1:]), math.prod(new.shape[1:]))
    sizes = [old.shape[0], new.shape[0]]
    if sparse.issparse(old):
        return sparse.vstack([old, new], "csr"), sizes
    order = column_order("X_new", names_of(new), names_of(old), strict=True) or slice(None)
    first, second = (
        nw.from_native(each, pass_through=True, eager_only=True) for each in (old, new)
    )
    if not (isinstance(first, nw.DataFrame) and type(old) is type(new)):
        X = np.concatenate([old, np.asarray(new)[..., order]])
        return X[:, None] if X.ndim == 1 and X.dtype.kind in "biuf" else X, sizes
    second = second[:, order]
    both = nw.concat([first, second.rename(dict(zip(second.columns, first.columns, strict=True)))])
    # pandas drops the dtype of categories that differ.
    lost = [name for name, kind in first.schema.items() if kind == nw.Categorical]
    casts = [both.get_column(name).cast(nw.Categorical) for name in lost]
    return (both.with_columns(casts) if casts else both).to_native(), sizes


def _require_as_wide(old: int, new: int) -> None:
    if old != new:
        raise ValueError(
            f"X_calibration has {old} columns, and X_new {new}. Pass the same columns."
        )
