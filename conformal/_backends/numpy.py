"""NumPy, on which every other back end's results are modelled."""

from collections.abc import Callable

import numpy as np

from conformal._backends.base import Backend
from conformal._typing import Array


class NumPy(Backend):
    xp = np
    is_numpy = True
    precision = None
    asarray = staticmethod(np.asarray)  # type: ignore[assignment]

    def cast(self, values: Array, dtype_name: str) -> Array:
        if dtype_name == "bfloat16":
            import ml_dtypes

            return values.astype(ml_dtypes.bfloat16)
        # One memory layout, so that NumPy takes one code path for a row wherever it stands.
        return np.asarray(values, dtype_name, order="C")

    def pick(self, matrix: Array, columns: Array) -> Array:
        return matrix[np.arange(len(matrix)), columns]

    def take_rows(self, table: Array, rows: Array) -> Array:
        return table[rows]

    def running_max(self, matrix: Array) -> Array:
        return np.maximum.accumulate(matrix, axis=1)

    def unsort(self, ordered: Array, order: Array) -> Array:
        restored = np.empty_like(ordered)
        np.put_along_axis(restored, order, ordered, axis=1)
        return restored

    def min_by_code(self, matrix: Array, codes: Array) -> Array:
        order = np.argsort(codes)
        starts = np.searchsorted(codes[order], np.arange(codes.max() + 1))
        return np.minimum.reduceat(matrix[:, order], starts, axis=1)

    def map_labels(self, score: Callable[[Array], Array], y_pred: Array) -> Array:
        scores = np.empty(y_pred.shape[::-1])
        for label, column in enumerate(scores):
            column[:] = np.ravel(score(np.full(len(y_pred), label)))
        return scores.T


NUMPY = NumPy()
