"""A quantile regression forest (Meinshausen, 2006) on scikit-learn's extremely random trees."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn.ensemble import ExtraTreesRegressor

from conformal._typing import Array
from conformal.sklearn import _plain_trees

_TREES = 120
_ROWS_AT_ONCE = 1024


class OwnRows(NamedTuple):
    """For each training row: the trees that did not draw it, and the rank of its target."""

    unseen: Array
    places: Array


def extra_trees(leaf: int, seed: int) -> ExtraTreesRegressor:
    return ExtraTreesRegressor(
        _TREES, min_samples_leaf=leaf, max_features=0.5, bootstrap=True, random_state=seed
    )


def grow(X: Array, y: Array, seed: int) -> tuple[dict[str, Any], OwnRows]:
    """Return the forest, with its rows' targets in ascending order and their leaves."""
    forest = extra_trees(3, seed).fit(X, y)
    order, trees = np.argsort(y, kind="stable"), _plain_trees.of_forest(forest)
    unseen = np.ones((len(X), _TREES), bool)
    for tree, drawn in enumerate(forest.estimators_samples_):
        unseen[drawn, tree] = False
    members = _leaves(trees, X[order]).T.tocsr()
    grown = {"forest": trees, "targets": y[order]} | plain_members(members)
    return grown, OwnRows(unseen, np.argsort(order))


def plain_members(members: Any) -> dict[str, Array]:
    """Return the rows of all leaves one after the other, and where each node's start."""
    return {"members": members.indices.astype(np.int32), "starts": members.indptr.astype(np.int32)}


def quantiles(grown: dict[str, Any], X: Array, levels: Array, own: OwnRows | None = None) -> Array:
    """Return (rows, levels) quantiles of the targets that share leaves with each row.

    Each of the forest's `own` rows goes by the trees that did not draw it, and not by itself.
    """
    starts, targets, found = grown["starts"], grown["targets"], np.empty((len(X), len(levels)))
    ones = np.ones(len(grown["members"]), np.int32)
    members = csr_array((ones, grown["members"], starts), (len(starts) - 1, len(targets)))
    for start in range(0, len(X), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        leaves = _leaves(grown["forest"], X[rows])
        sizes = starts[leaves.indices + 1] - starts[leaves.indices] - (own is not None)
        # Whole weights, so that a row's sums are exact whatever rows come before it.
        leaves.data = 2**20 // np.maximum(sizes, 1)
        if own is not None:
            leaves.data *= own.unseen[rows].ravel()
        weights = leaves @ members
        weights.sort_indices()
        if own is not None:
            weights.data[weights.indices == own.places[rows].repeat(np.diff(weights.indptr))] = 0
        found[rows] = targets[_weighted_places(weights, levels)]
    return found


def _leaves(forest: dict[str, Array], X: Array) -> Any:
    """Return (rows, nodes of all trees) ones, where a row falls in a leaf."""
    nodes = _plain_trees.forest_leaves(forest, X).T.ravel()
    pointers = np.arange(0, len(nodes) + 1, len(forest["roots"]), dtype=np.int32)
    shape = len(X), len(forest["features"])
    return csr_array((np.ones(len(nodes), np.int32), nodes, pointers), shape)


def _weighted_places(weights: Any, levels: Array) -> Array:
    totals = np.r_[0, np.cumsum(weights.data, dtype=np.int64)]
    before, after = totals[weights.indptr[:-1], None], totals[weights.indptr[1:], None]
    wanted = before + np.maximum(np.ceil((after - before) * levels), 1).astype(np.int64)
    return weights.indices[np.minimum(np.searchsorted(totals, wanted), len(weights.data)) - 1]
