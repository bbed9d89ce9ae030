"""What all results share: immutable rows, the calibration behind them, and a way to be measured."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from conformal._arrays import any_in_row, any_known, read_only, to_numpy
from conformal._backends import is_traced, register_pytree
from conformal._errors import describe_rows, needs_extra
from conformal._format import release_0_1
from conformal._format.header import VERSION, require_known_version
from conformal._inputs.containers import as_array
from conformal._inputs.labels import Coded, Labels
from conformal._options import read_level
from conformal._typing import Array, ArrayLike

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R", bound="Result")

_ROWS_SHOWN = 5
_SIZE_BINS = 5


class Basis(NamedTuple):
    """The calibration behind a result.

    Attributes:
        alpha: The miscoverage level.
        n_calibration: The number of calibration rows.
        effective_n: What those rows are worth, after weights or clustering.
        promised: Whether alpha is a promise, and not just a description.
        joint: Whether a row's outputs are covered together.
        classes: The label of each column, in classification.
    """

    alpha: float | None = None
    n_calibration: int | None = None
    effective_n: float | None = None
    promised: bool = True
    joint: bool = True
    classes: Labels | None = None


class Result(ABC):
    """Rows of predictions, with the level and the number of calibration rows behind them."""

    # The arrays that say what was predicted, and all those that have a row for each prediction.
    __match_args__: ClassVar[tuple[str, ...]]
    _row_fields: ClassVar[tuple[str, ...]]

    _basis: Basis

    @property
    def alpha(self) -> float | None:
        """The miscoverage level."""
        return self._basis.alpha

    @property
    def n_calibration(self) -> int | None:
        """The number of calibration rows."""
        return self._basis.n_calibration

    def to_frame(self, *, index: ArrayLike | None = None) -> "pd.DataFrame":
        """Lay the result out as a table.

        Args:
            index: A label for each row, such as `X.index`. The rows are numbered by default.

        Returns:
            A pandas DataFrame with one row for each prediction.
        """
        with needs_extra("pandas"):
            import pandas as pd
        columns = {name: to_numpy(column) for name, column in self._columns().items()}
        return pd.DataFrame(columns, index=index)

    def __len__(self) -> int:
        return len(getattr(self, self._row_fields[0]))

    def __getitem__(self, rows: Any) -> Self:
        """Select rows by slice, mask or positions. One position gives a result of one row."""
        if isinstance(rows, tuple):
            raise TypeError(f"{type(self).__name__} is indexed by row only.")
        if not isinstance(rows, slice):
            rows = as_array(rows, "index").reshape(-1)
            if not is_traced(rows):
                rows = np.arange(len(self))[rows if rows.size else []]
        arrays = {name: array[rows] for name, array in self._arrays().items()}
        return assemble(type(self), self._basis, **arrays)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable.")

    def __repr__(self) -> str:
        name, first = type(self).__name__, getattr(self, self._row_fields[0])
        if is_traced(first) or not getattr(first, "ndim", 0):
            return f"{name}({first!r})"
        level = "" if self.alpha is None else f", alpha={self.alpha:g}"
        lines = [f"{name}({len(self)} rows{level}, n_calibration={self.n_calibration})"]
        if first.ndim <= 2:
            lines += [f"  {i}: {self._describe(i)}" for i in range(min(len(self), _ROWS_SHOWN))]
        return "\n".join(lines + ["  ..."] * (len(self) > _ROWS_SHOWN))

    def __getstate__(self) -> dict[str, Any]:
        classes = self._basis.classes
        basis = self._basis._asdict() | {"classes": None if classes is None else classes.array}
        return {"version": VERSION, "basis": basis, "arrays": self._arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "version" in state else release_0_1.result_state(state)
        require_known_version(state["version"], "This pickle")
        classes = state["basis"]["classes"]
        basis = Basis(**state["basis"] | {"classes": None if classes is None else Labels(classes)})
        fill(self, basis, **state["arrays"])

    def tree_flatten(self) -> tuple[list[Any], Basis]:
        # n_calibration is a leaf, so that a refit on more rows does not recompile anything.
        static = self._basis._replace(n_calibration=None, effective_n=None)
        return [*self._arrays().values(), self.n_calibration], static

    @classmethod
    def tree_unflatten(cls, static: Basis, leaves: list[Any]) -> Self:
        arrays = dict(zip(cls._row_fields, leaves[:-1], strict=True))
        return assemble(cls, static._replace(n_calibration=leaves[-1]), **arrays)

    def _arrays(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self._row_fields}

    @abstractmethod
    def __conformal_measures__(self) -> "Measures[Self]":
        """Return what metrics, reports and plots need to know of this kind of result."""

    @abstractmethod
    def _columns(self) -> dict[Any, Array]:
        """Return the columns of `to_frame`."""

    @abstractmethod
    def _describe(self, row: int) -> str:
        """Return one row in words."""


class Measures(ABC, Generic[R]):
    """How one kind of result is measured. All arrays that it returns are NumPy's."""

    def __init__(self, result: R, basis: Basis) -> None:
        self.result, self.basis = result, basis

    @abstractmethod
    def covered(self, y_true: ArrayLike) -> Array:
        """Return (rows, 1) flags, or a column for each output that is covered by itself."""

    @abstractmethod
    def sizes(self) -> Array:
        """Return one size a row."""

    @abstractmethod
    def is_empty(self) -> Array:
        """Return whether each row holds nothing."""

    def is_everything(self) -> Array:
        """Return whether each row excludes nothing."""
        return self.sizes() == np.inf

    def is_invalid(self) -> Array:
        """Return whether each row failed the input checks under a trace."""
        ends = getattr(self.result, self.result.__match_args__[0])
        return any_in_row(ends != ends)

    def own_figures(self, y_true: ArrayLike, alpha: float) -> dict[str, float]:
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
        tops = np.quantile(sizes, np.arange(1, _SIZE_BINS) / _SIZE_BINS, method="lower")
        return sizes, np.searchsorted(tops * (1 + 1e-4), sizes)


def assemble(kind: type[R], basis: Basis, **arrays: Array) -> R:
    """Build a result from arrays that need no checks."""
    return fill(object.__new__(kind), basis, **arrays)


def fill(blank: R, basis: Basis, **arrays: Array) -> R:
    vars(blank).update({name: read_only(array) for name, array in arrays.items()}, _basis=basis)
    register_pytree(type(blank))
    return blank


def measure(result: Any, kind: type[Result] = Result, caller: str = "A metric") -> Measures[Any]:
    """Return the measures of a result that has rows, all of them valid."""
    if not isinstance(result, kind):
        kinds = [each.__name__ for each in kind.__subclasses__()] if kind is Result else []
        raise TypeError(
            f"{caller} needs the {' or '.join(kinds) or kind.__name__} that predict returns, not "
            f"{type(result).__name__}. From arrays, build one as in PredictionSets(mask) or "
            "Intervals(lower, upper)."
        )
    if not len(result):
        raise ValueError("The result has no rows, so there is nothing to measure.")
    measures = result.__conformal_measures__()
    refuse_invalid_rows(measures.is_invalid())
    return measures


def refuse_invalid_rows(invalid: Array) -> None:
    if any_known(invalid):
        raise ValueError(
            f"The input was invalid in {describe_rows(invalid)}. Predict on those outside jit "
            "to see why, or index the result to leave them out."
        )
