"""A quantile regression forest (Meinshausen, 2006) on scikit-learn's extremely random trees."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesRegressor

from conformal._typing import Array

_TREES = 120
_ROWS_AT_ONCE = 1024


def extra_trees(leaf: int, seed: int) -> ExtraTreesRegressor:
    return ExtraTreesRegressor(
        _TREES, min_samples_leaf=leaf, max_features=0.5, bootstrap=True, random_state=seed
    )


def grow(X: Array, y: Array, seed: int) -> dict[str, Any]:
    """Return the forest, with its rows' targets in ascending order and their leaves."""
    forest = extra_trees(3, seed).fit(X, y)
    order = np.argsort(y, kind="stable")
    return {
        "forest": forest,
        "targets": y[order],
        "members": _leaves(forest, X[order]).T.tocsr(),
        "order": order,
    }


def quantiles(grown: dict[str, Any], X: Array, levels: Array, *, own_rows: bool = False) -> Array:
    """Return (rows, levels) quantiles of the targets that share leaves with each row.

    For the forest's `own_rows`, each goes by the trees that did not draw it, and not by itself.
    """
    forest, members = grown["forest"], grown["members"]
    sizes, place = np.diff(members.indptr), np.argsort(grown["order"])
    unseen = np.ones((len(X), _TREES), bool) if own_rows else None
    for tree, drawn in enumerate(forest.estimators_samples_ if unseen is not None else ()):
        unseen[drawn, tree] = False  # type: ignore[index]
    found = np.empty((len(X), len(levels)))
    for start in range(0, len(X), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        leaves = _leaves(forest, X[rows])
        # Whole weights, so that a row's sums are exact whatever rows come before it.
        leaves.data = 2**20 // np.maximum(sizes[leaves.indices] - own_rows, 1)
        if unseen is not None:
            leaves.data *= unseen[rows].ravel()
        weights = leaves @ members
        weights.sort_indices()
        if own_rows:
            weights.data[weights.indices == place[rows].repeat(np.diff(weights.indptr))] = 0
        found[rows] = grown["targets"][_weighted_places(weights, levels)]
    return found


def _leaves(forest: ExtraTreesRegressor, X: Array) -> Any:
    """Return (rows, nodes of all trees) ones, where a row falls in a leaf."""
    starts = np.cumsum([0, *(tree.tree_.node_count for tree in forest.estimators_)])
    nodes = (forest.apply(X) + starts[:-1]).ravel()
    pointers = np.arange(0, len(nodes) + 1, _TREES)
    return csr_array((np.ones(len(nodes), np.int64), nodes, pointers), (len(X), starts[-1]))


def _weighted_places(weights: Any, levels: Array) -> Array:
    totals = np.r_[0, np.cumsum(weights.data)]
    before, after = totals[weights.indptr[:-1], None], totals[weights.indptr[1:], None]
    wanted = before + np.maximum(np.ceil((after - before) * levels), 1).astype(np.int64)
    return weights.indices[np.minimum(np.searchsorted(totals, wanted), len(weights.data)) - 1]
