"""Estimates the weights for covariate shift, by telling two samples apart."""

from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_random_state

from conformal._errors import warn
from conformal._inputs.names import column_order
from conformal._typing import Array, ArrayLike, FloatArray
from conformal.sklearn._table import Table

_FOLDS = 5
_CATEGORICAL = (nw.Categorical, nw.Enum)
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
    X, sizes = _pooled(X_calibration, X_new)
    if min(sizes) < 2 * _FOLDS:
        raise ValueError(
            f"There are {sizes[0]} calibration rows and {sizes[1]} new ones. Pass at least "
            f"{2 * _FOLDS} of each, and better some hundreds."
        )
    is_new, seed = np.repeat([0, 1], sizes), check_random_state(random_state).randint(2**31 - 1)

    def log_odds(classifier: Any, inputs: Any) -> Array:
        folds = StratifiedKFold(_FOLDS, shuffle=True, random_state=seed)
        chance = cross_val_predict(classifier, inputs, is_new, cv=folds, method="predict_proba")
        least = 0.1 / len(is_new)  # no sample can show that anything is impossible
        return logit(chance[:, 1].astype(float).clip(least, 1 - least))

    if estimator is None:
        table = Table(X, len(is_new))
        X = np.column_stack(table.coded(table.learn_coding(np.arange(len(is_new))))).astype(float)
        linear = make_pipeline(SimpleImputer(add_indicator=True), LogisticRegression(max_iter=500))
        trees = HistGradientBoostingClassifier(max_depth=3, max_iter=60, random_state=seed)
        # Odds that are only noise get no weight in the blend, and so cost no effective rows.
        X, estimator = np.c_[log_odds(linear, X), log_odds(trees, X)], LogisticRegression()
    weights = np.exp(log_odds(estimator, X)) * sizes[0] / sizes[1]
    for_fit, for_predict = np.split(weights, sizes[:1])
    if (share := np.mean(for_predict > _RARER)) > _MANY:
        warn(
            f"The two samples hardly overlap: {share:.0%} of the new rows are of a kind that is "
            f"over {_RARER} times rarer in calibration. Weights cannot make up for that. Label "
            "some new rows, or leave out features such as dates and ids that give the sample away."
        )
    return for_fit, for_predict


def _pooled(old: Any, new: Any) -> tuple[Any, list[int]]:
    """Stack two tables, as a frame if the first is one, so that a pipeline finds its columns."""
    if sparse.issparse(old) and sparse.issparse(new):
        return sparse.vstack([old, new], "csr"), [old.shape[0], new.shape[0]]
    first, second = Table(old, name="X_calibration"), Table(new, name="X_new")
    if len(first.columns) != len(second.columns):
        raise ValueError(
            f"X_calibration has {len(first.columns)} columns, and X_new {len(second.columns)}. "
            "Pass the same columns."
        )
    order = column_order("X_new", second.names, first.names, strict=True)
    others = [second.columns[at] for at in order] if order else second.columns
    columns = [np.concatenate(pair) for pair in zip(first.columns, others, strict=True)]
    sizes = [len(first.columns[0]), len(others[0])]
    frame = nw.from_native(old, pass_through=True, eager_only=True)
    if isinstance(frame, nw.DataFrame):
        named = zip(frame.columns, columns, strict=True)
        data = {name: own.tolist() if own.dtype == object else own for name, own in named}
        pooled = nw.from_dict(data, backend=frame.implementation)
        categorical = [name for name, kind in frame.schema.items() if kind in _CATEGORICAL]
        casts = [pooled.get_column(name).cast(nw.Categorical) for name in categorical]
        return (pooled.with_columns(casts) if casts else pooled).to_native(), sizes
    return np.column_stack(columns), sizes
