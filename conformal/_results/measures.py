"""How metrics, reports and plots measure a result, whatever its kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from conformal._arrays import any_in_row, isnan, to_numpy
from conformal._inputs.labels import Coded, Labels
from conformal._inputs.per_row import read_units
from conformal._options import read_level
from conformal._results.basis import Basis
from conformal._typing import Array, ArrayLike

R = TypeVar("R", bound=Sized)
T = TypeVar("T")

_SIZE_BINS = 5


class Measures(ABC, Generic[R]):
    """How one kind of result is measured. All arrays that it returns are NumPy's."""

    def __init__(self, result: R, basis: Basis, groups: Array | None) -> None:
        self.result, self.basis, self.groups = result, basis, groups

    @abstractmethod
    def covered(self, y_true: ArrayLike) -> Array:
        """Return (rows, 1) flags, or a column for each output that is covered by itself."""

    @abstractmethod
    def sizes(self) -> Array:
        """Return one size a row."""

    @abstractmethod
    def is_empty(self) -> Array:
        """Return whether each row holds nothing."""

    def labelled(self, y_true: ArrayLike) -> "Labelled":
        """Return the rows that have a label, as a plain table."""
        return Labelled(self, y_true, len(self.result))

    def mean_size(self, y_true: ArrayLike) -> float:
        """Return a size to compare results by."""
        return float(self.sizes().mean())

    def calibration_size(
        self, y_true: ArrayLike, alpha: float, part: Any = slice(None)
    ) -> float | None:
        """Return the number of rows behind one threshold whose coverage would vary as this does."""
        sizes, n = self.basis.cell_sizes, self.basis.n_calibration
        if sizes is None:
            return None if n is None else float(np.ravel(n)[0])
        if not hasattr(sizes, "toarray"):
            sizes = to_numpy(sizes).reshape(-1, *sizes.shape[-2:])[0]  # vmap repeats it
        keys = self.cells(y_true)
        if self.basis.by_features:
            mean = sizes[keys[part]].mean(axis=0)
            return max(1 / float(mean @ mean), 1 / alpha - 1) if mean.any() else None
        cells, counts = np.unique(keys[part], return_counts=True)
        # Each threshold errs by itself, with a variance in proportion to 1 / (n + 2). One with too
        # few rows is infinite, and errs no more than one with just enough.
        behind = np.maximum(np.ravel(sizes[np.divmod(cells, sizes.shape[1])]), 1 / alpha - 1)
        return float(1 / ((counts / counts.sum()) ** 2 / (behind + 2)).sum() - 2)

    def cells(self, y_true: ArrayLike) -> Array:
        """Number the threshold that each row's truth went by."""
        rows = np.zeros(len(self.result), int) if self.groups is None else to_numpy(self.groups)
        sizes = self.basis.cell_sizes
        if sizes is None or self.basis.by_features or sizes.shape[-1] == 1:
            return rows
        classes = self.true_classes(y_true)
        return rows * sizes.shape[-1] + (0 if classes is None else classes.codes)

    def is_everything(self) -> Array:
        """Return whether each row excludes nothing."""
        return self.sizes() == np.inf

    def is_invalid(self) -> Array:
        """Return whether each row failed the input checks under a trace."""
        ends = getattr(self.result, cast(Any, self.result).__match_args__[0])
        return any_in_row(isnan(ends))

    def own_figures(self, y_true: ArrayLike, alpha: float) -> dict[str, Any]:
        """Return the fields of a report that only this kind has."""
        return {}

    def true_classes(self, y_true: ArrayLike) -> Coded | None:
        """Return each row's class, if there are classes."""
        return None

    def size_bins(self) -> Coded:
        """Return each row's bin of sizes, labelled with its (least, greatest) size."""
        sizes, bins = self._binned_sizes()
        used, codes = np.unique(bins, return_inverse=True)
        spans = [(sizes[bins == b].min(), sizes[bins == b].max()) for b in used]
        return Coded(Labels.of(spans), codes)

    def level(self, alpha: float | None) -> float:
        """Return the alpha to judge by: the one given, or the result's own."""
        if alpha is None and self.basis.alpha is None:
            raise ValueError("This result does not say which alpha it aims at. Pass alpha.")
        return read_level(self.basis.alpha if alpha is None else alpha)

    def _binned_sizes(self) -> tuple[Array, Array]:
        sizes = self.sizes().astype(np.float32).astype(float)  # equal widths differ in last bits
        return sizes, in_fifths(sizes)


class Labelled(NamedTuple):
    """A result with a row for each label that is no padding.

    Attributes:
        measures: Those of that result.
        y_true: For them.
        n_items: The length of the result that the user passed.
        items: Where in it each row came from, if it was no plain table.
        are_units: Whether those items are units, as with a class axis.
    """

    measures: Measures[Any]
    y_true: ArrayLike
    n_items: int
    items: Array | None = None
    are_units: bool = False

    def covered(self) -> Array:
        return self.measures.covered(self.y_true)

    def classes(self) -> Coded | None:
        return self.measures.true_classes(self.y_true)

    def per_row(self, read: Callable[[ArrayLike, int], T], value: ArrayLike) -> T:
        """Read an argument that goes with the user's result, and give it to these rows."""
        column: Any = read(value, self.n_items)
        return cast(T, column if self.items is None else column[self.items])

    def units(self, given: ArrayLike | None) -> Array | None:
        """Number each row's unit, if there are units."""
        if given is not None:
            return self.per_row(read_units, given).codes
        return self.items if self.are_units else None


def in_fifths(values: Array) -> Array:
    tops = np.quantile(values, np.arange(1, _SIZE_BINS) / _SIZE_BINS, method="lower")
    return np.searchsorted(tops * (1 + 1e-4 * np.sign(tops)), values)
