"""Sorts calibration scores into cells: the scores that one threshold goes by."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformal._typing import Array

_SMALL_GRID = 1 << 16


class Cells:
    """The cell of each group and column, where a column is a class or a component.

    Attributes:
        index: (groups, columns) cell numbers.
        count: How many cells there are.
    """

    def __init__(self, index: Array, count: int) -> None:
        self.index, self.count = index, count

    @classmethod
    def for_pairs(cls, groups: Array, columns: Array, shape: tuple[int, int]) -> "Cells":
        """Give each pair of a group and a column a cell, if not too many would be empty."""
        size = shape[0] * shape[1]
        if size <= max(_SMALL_GRID, 4 * np.broadcast(groups, columns).size):
            return cls(np.arange(size).reshape(shape), size)
        from scipy.sparse import csr_array

        used = np.unique(groups * shape[1] + columns)
        index = csr_array((np.arange(1, len(used) + 1), np.divmod(used, shape[1])), shape)
        return SparseCells(index, len(used) + 1)

    def of(self, groups: Array, columns: Array) -> Array:
        return self.index[groups, columns]

    def spread(self, by_cell: Array) -> Array:
        """Lay one value for each cell out by group and column."""
        return by_cell[self.index]

    def as_matrix(self, by_cell: Array) -> Any:
        """Likewise, as an array that any program can unpickle. Empty pairs must have zeros."""
        return self.spread(by_cell)

    def uses(self) -> Array:
        """Return how many pairs of a group and a column each cell serves."""
        return np.bincount(self.index.ravel(), minlength=self.count)

    def columns(self) -> Array:
        """Return a column that each cell serves."""
        columns = np.zeros(self.count, int)
        columns[self.index] = np.arange(self.index.shape[1])
        return columns

    def flagged(self, flags: Array) -> Iterator[tuple[int, int]]:
        """Yield the group and the column of each pair whose cell is flagged."""
        by_group = self.spread(flags)
        for group in range(self.index.shape[0]):
            yield from ((group, column) for column in np.flatnonzero(by_group[[group]]).tolist())


class SparseCells(Cells):
    """For many groups times many classes. All the pairs without a row share cell 0."""

    def of(self, groups: Array, columns: Array) -> Array:
        groups, columns = np.broadcast_arrays(groups, columns)
        return np.reshape(self.index[groups.ravel(), columns.ravel()], groups.shape)

    def spread(self, by_cell: Array) -> Array:
        return _SparseGrid(self.index, by_cell)

    def as_matrix(self, by_cell: Array) -> Any:
        matrix: Any = self.index.astype(float)
        matrix.data = by_cell[matrix.data.astype(int)]
        return matrix

    def columns(self) -> Array:
        matrix: Any = self.index
        return np.r_[0, matrix.indices]

    def uses(self) -> Array:
        return np.r_[np.prod(self.index.shape) - self.count + 1, np.ones(self.count - 1, int)]


class _SparseGrid:
    """Stands for a (groups, columns) array, and builds only the rows that are asked for."""

    def __init__(self, index: Any, by_cell: Array) -> None:
        self._index, self._by_cell, self.shape = index, by_cell, index.shape

    def __getitem__(self, groups: Array) -> Array:
        return self._by_cell[self._index[groups].toarray()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)
