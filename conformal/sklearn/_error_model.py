"""Learns two quantiles of a model's errors, as the mean of three learners that err differently.

Each learner also predicts its own rows without having seen them. Those predictions decide how far
to trust it over a constant. The default learner ends as plain data, which a file can hold.
"""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import KFold

from conformal._typing import Array
from conformal.sklearn import _plain_trees as plain
from conformal.sklearn import _quantile_forest as forests
from conformal.sklearn._helpers import aim_at_quantile, predictions

Learned = dict[str, Any]

_FEWEST_ROWS = 30
_FOLDS = 3
_TRUSTS = np.linspace(0, 1, 11)


def learn(X: Array, errors: Array, levels: Array, estimator: Any, seed: int) -> Learned:
    """Learn from rows whose last column is the point prediction, in the units of the errors."""
    constant = np.quantile(errors, levels)
    learned: Learned = {"levels": levels, "constant": constant, "trust": 0.0}
    if len(errors) < _FEWEST_ROWS or np.ptp(errors) == 0:
        return learned
    if estimator is None:
        parts, unseen = _learn_ensemble(X, errors, levels, seed)
    else:
        folds, unseen = _learn_by_folds(estimator, X, errors, levels, seed)
        parts = {"folds": folds}
    misses = errors[:, None] - (constant + _TRUSTS[:, None, None] * (unseen - constant))
    losses = (misses * (levels - (misses < 0))).sum(axis=(1, 2))
    trust = float(_TRUSTS[losses.argmin()])
    return learned | parts | {"trust": trust} if trust else learned


def quantiles(learned: Learned, X: Array) -> Array:
    """Return (rows, 2) quantiles of the errors."""
    constant = np.tile(learned["constant"], (len(X), 1))
    if not (learned["trust"] and len(X)):
        return constant
    found = _by_ensemble(learned, X) if "bias" in learned else _by_folds(learned["folds"], X)
    return constant + learned["trust"] * (found - constant)


def upgraded(learned: Learned) -> Learned:
    """Release 0.2 kept the default learner as scikit-learn's own objects."""
    if "bias" not in learned or "boosters" in learned:
        return learned
    old, new = learned["values"], {name: part for name, part in learned.items() if name != "folds"}
    new["values"] = {"forest": plain.of_forest(old["forest"]), "targets": old["targets"]}
    new["values"] |= forests.plain_members(old["members"])
    new |= {name: plain.of_forest(learned[name]) for name in ("bias", "spread")}
    return new | {"boosters": _plain_boosters(learned["folds"])}


def _learn_ensemble(X: Array, errors: Array, levels: Array, seed: int) -> tuple[Learned, Array]:
    # A forest of the values themselves knows where they cannot go, such as below zero.
    values, own_rows = forests.grow(X, X[:, -1] + errors, seed)
    by_values = forests.quantiles(values, X, levels, own_rows) - X[:, -1:]
    # The other two learn what is left after the model's bias.
    bias, shift = _forest(X, errors, 2, seed)
    X, rest = np.c_[X, X[:, -1] + shift], errors - shift
    spread, size = _forest(X, np.abs(rest), 5, seed)
    shape = np.quantile(rest / np.maximum(size, 1e-9), levels)
    booster = HistGradientBoostingRegressor(
        max_leaf_nodes=12, max_features=0.5, max_bins=63, early_stopping=False, random_state=seed
    )
    folds, boosted = _learn_by_folds(booster, X, rest, levels, seed)
    parts = {"values": values, "bias": bias, "spread": spread, "shape": shape}
    parts["boosters"] = _plain_boosters(folds)
    return parts, (by_values + 2 * shift[:, None] + size[:, None] * shape + boosted) / 3


def _by_ensemble(learned: Learned, X: Array) -> Array:
    by_values = forests.quantiles(learned["values"], X, learned["levels"]) - X[:, -1:]
    shift = plain.by_forest(learned["bias"], X)
    X = np.c_[X, X[:, -1] + shift]
    scaled = plain.by_forest(learned["spread"], X)[:, None] * learned["shape"]
    boosted = [[plain.by_booster(each, X) for each in fold] for fold in learned["boosters"]]
    return (by_values + 2 * shift[:, None] + scaled + np.mean(boosted, axis=0).T) / 3


def _plain_boosters(folds: list[Any]) -> list[Any]:
    return [[plain.of_booster(model) for model in models] for models in folds]


def _forest(X: Array, y: Array, leaf: int, seed: int) -> tuple[dict[str, Array], Array]:
    forest = forests.extra_trees(leaf, seed).set_params(oob_score=True).fit(X, y)
    return plain.of_forest(forest), forest.oob_prediction_


def _learn_by_folds(
    estimator: Any, X: Array, y: Array, levels: Array, seed: int
) -> tuple[list[Any], Array]:
    folds, unseen = [], np.empty((len(y), len(levels)))
    for train, test in KFold(_FOLDS, shuffle=True, random_state=seed).split(y):
        models = [clone(estimator) for _ in levels]
        for model, level in zip(models, levels.tolist(), strict=True):
            aim_at_quantile(model, level)
            model.fit(_without_empty_columns(X[train]), y[train])
        folds.append(models)
        unseen[test] = _by_folds([models], X[test])
    return folds, unseen


def _without_empty_columns(X: Array) -> Array:
    """Boosting cannot bin a column that holds only gaps."""
    return np.where(np.isnan(X).all(axis=0), 0, X)


def _by_folds(folds: list[Any], X: Array) -> Array:
    return np.mean([[predictions(model, X) for model in models] for models in folds], axis=0).T
