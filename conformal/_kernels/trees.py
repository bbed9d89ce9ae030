"""Decision trees as plain arrays, which need no library to be stored or to predict.

They are a dict, with an entry in each array for every node of every tree:

- `features`: The column that the node looks at.
- `numbers`: A row goes right if its value is above this. In a leaf, the tree's prediction.
- `children`: The left and the right one, which come after their parent. A leaf has zeros.
- `gaps_go_right`: Where NaN goes.

`roots` has the first node of each tree.
"""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from conformal._kernels import compiled
from conformal._typing import Array

Trees: TypeAlias = dict[str, Array]

_ARRAYS = {"features": "i4", "numbers": "f8", "children": "i4", "gaps_go_right": "?", "roots": "i4"}
_ROWS_AT_ONCE = 4096


def packed(trees: Iterable[Trees]) -> Trees:
    """Join trees that each number their nodes from zero, and have no `roots`."""
    parts, n_nodes = [], 0
    for tree in trees:
        children = np.where(tree["children"] > 0, tree["children"] + n_nodes, 0)
        parts.append(tree | {"children": children, "roots": np.array([n_nodes])})
        n_nodes += len(children)
    return {
        name: np.concatenate([part[name] for part in parts]).astype(kind)
        for name, kind in _ARRAYS.items()
    }


def leaves(trees: Trees, X: Array) -> Array:
    """Return the (trees, rows) node in which each row ends."""
    X = np.ascontiguousarray(X, float)
    features, numbers, children, gaps_go_right, roots = arrays = [
        np.require(trees[name], kind, ["C", "A"]) for name, kind in _ARRAYS.items()
    ]
    if (found := compiled.leaves(arrays, X)) is not None:
        return found
    nodes, rows = roots.repeat(len(X)), np.tile(np.arange(len(X)), len(roots))
    moving = np.arange(len(nodes))
    while len(moving := moving[children[nodes[moving], 0] > nodes[moving]]):
        at = nodes[moving]
        values = X[rows[moving], features[at]]
        goes_right = np.where(np.isnan(values), gaps_go_right[at], values > numbers[at])
        nodes[moving] = np.maximum(children[at, goes_right.astype(np.intp)], at + 1)
    return nodes.reshape(len(roots), len(X))


def total(trees: Trees, X: Array, start: float = 0.0) -> Array:
    """Add the trees' predictions in their order, so that a row gets the same bits in any batch."""
    sums = np.empty(len(X))
    for first in range(0, len(X), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        by_tree = trees["numbers"].take(leaves(trees, X[rows]))
        by_tree[0] += start
        # NumPy adds the rows of a matrix one by one, but a single column in pairs.
        sums[rows] = by_tree.sum(axis=0) if by_tree.shape[1] > 1 else by_tree.cumsum()[-1]
    return sums
