"""What the library needs of an array library. The defaults use only the array API standard."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from conformal._typing import Array


class Backend(ABC):
    """The operations of one array library.

    Attributes:
        xp: Its array API namespace.
        is_numpy: Whether the NumPy kernels apply, which go through the rows block by block.
        has_maps: Whether a traced function may be given one row at a time.
    """

    xp: Any
    is_numpy = False
    has_maps = False

    @property
    def precision(self) -> str | None:
        """Its widest float type. None where it rounds exactly as NumPy does."""
        return self.dtype_name(self.asarray(0, float))

    @property
    def rounds_like(self) -> str | None:
        """The coarsest float type that its arithmetic may pass through."""
        return self.precision

    def is_traced(self, values: Array) -> bool:
        """Whether the values are unknown, because a compiler is recording the operations."""
        return False

    def is_mapped(self, values: Array) -> bool:
        """Whether the values stand for one row of a vectorised map."""
        return False

    def is_resident(self, values: Array) -> bool:
        """Whether to compute where the values are, because NumPy cannot see them for free."""
        return False

    def is_remote(self, values: Array) -> bool:
        """Whether they are on an accelerator, and stay there only for a caller that asks."""
        return False

    def gets_results(self, values: Array) -> bool:
        """Whether results for these values belong to this library, and not to NumPy."""
        return self.is_resident(values)

    def is_strict(self) -> bool:
        """Whether the user has forbidden mixing dtypes or ranks, or sending constants."""
        return False

    def relaxed(self) -> AbstractContextManager[object]:
        return nullcontext()

    def holds(self, labels: Array) -> bool:
        """Whether its arrays can hold these NumPy labels exactly."""
        return labels.dtype.kind in "biuf"

    def to_numpy(self, values: Array) -> Array:
        return np.asarray(values)

    def asarray(self, values: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(values, dtype=dtype)

    def arange(self, stop: int) -> Array:
        return self.asarray(np.arange(stop))

    def flags(self, n_rows: int, value: bool) -> Array:
        return (self.xp.ones if value else self.xp.zeros)(n_rows, dtype=bool)

    def dtype_name(self, values: Array) -> str:
        return values.dtype.type.__name__

    def is_integer(self, values: Array) -> bool:
        return values.dtype.kind in "iu"

    def cast(self, values: Array, dtype_name: str) -> Array:
        return self.xp.astype(values, getattr(self.xp, dtype_name))

    def pick(self, matrix: Array, columns: Array) -> Array:
        """Return one entry of each row."""
        return self.xp.take_along_axis(matrix, self.asarray(columns)[:, None], axis=1)[:, 0]

    def take_rows(self, table: Array, rows: Array) -> Array:
        return self.asarray(table)[rows]

    def gathered(self, values: Array) -> Array:
        """Return the values with all their rows on each device, as work across rows needs."""
        return values

    def row_sums(self, *arrays: Array) -> tuple[Array, ...]:
        """Sum each array along its last axis, in its own dtype."""
        return tuple(array.sum(axis=-1, dtype=array.dtype) for array in arrays)

    def float_bits(self, values: Array) -> Array:
        """Return the bits of float32 values, as words."""
        return values.view(np.uint32)

    def words(self, integers: Any) -> Array:
        """Return the lowest 32 bits of integers, in a type whose products keep those bits."""
        return np.uint32(integers) if isinstance(integers, int) else integers.astype(np.uint32)

    def wrapped(self, words: Array) -> Array:
        """Drop what a product of words has gained beyond 32 bits."""
        return words

    def without_gradient(self, values: Array) -> Array:
        return values

    def log_sigmoid(self, values: Array) -> Array:
        return -self.xp.logaddexp(0.0, -values)

    def iterate(self, step: Callable[[Any], Any], start: Any, n_steps: int) -> Any:
        for _ in range(n_steps):
            start = step(start)
        return start

    @abstractmethod
    def running_max(self, matrix: Array) -> Array:
        """Return the cumulative maximum along each row."""

    def unsort(self, ordered: Array, order: Array) -> Array:
        """Put each row's entries back where `order`, its argsort, took them from."""
        return self.xp.take_along_axis(ordered, self.xp.argsort(order, axis=1), axis=1)

    def min_by_code(self, matrix: Array, codes: Array) -> Array:
        """Return each row's least entry among the columns of each code, from 0 up."""
        own = self.asarray(codes == np.arange(codes.max() + 1)[:, None])
        return self.xp.min(self.xp.where(own, matrix[:, None], np.inf), axis=2)

    def map_labels(self, score: Callable[[Array], Array], y_pred: Array) -> Array:
        """Return the (n, K) results of giving every row each label in turn."""
        zeros = self.xp.zeros_like(y_pred[:, 0], dtype=int)
        columns = [self.asarray(score(zeros + label), float) for label in range(y_pred.shape[1])]
        return self.xp.stack([column.reshape(-1) for column in columns], axis=1)

    def ranked_sets(
        self, formula: Callable[..., Array], y_pred: Array, threshold: Array, u: Array
    ) -> Array | None:
        """Return the sets of `formula(mass, rank, p, top, u)`, if sorting can be beaten."""
        return None
