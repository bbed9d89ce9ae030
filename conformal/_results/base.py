"""What all results share: immutable rows, the calibration behind them, and a way to be measured."""

import dis
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from conformal._arrays import any_known, read_only, to_numpy
from conformal._backends import is_traced, register_pytree
from conformal._errors import describe_rows, needs_extra, warn
from conformal._format import release_0_1
from conformal._format.header import VERSION, require_known_version
from conformal._inputs.containers import as_array
from conformal._inputs.labels import Labels
from conformal._inputs.layout import Layout
from conformal._results.basis import Basis
from conformal._results.measures import Measures
from conformal._typing import Array, ArrayLike

if TYPE_CHECKING:
    import pandas as pd

R = TypeVar("R", bound="Result")

_ROWS_SHOWN = 5


class Result(ABC):
    """Rows of predictions, with the level and the number of calibration rows behind them."""

    # The arrays that say what was predicted, and all those that have a row for each prediction.
    __match_args__: ClassVar[tuple[str, ...]]
    _row_fields: ClassVar[tuple[str, ...]]

    _basis: Basis
    # The row of `cell_sizes` that each prediction went by, if there are several.
    _groups: Array | None = None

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
                rows = _positions(to_numpy(rows), len(self))
        arrays = {name: array[rows] for name, array in self._arrays().items()}
        return assemble(type(self), self._basis, **arrays)

    def __iter__(self) -> Iterator[Self]:
        """Go through the rows, each as a result of one row."""
        if len(self.__match_args__) == 2 and _is_unpacking_two(inspect.currentframe()):
            advice = "Use .{} and .{}.".format(*self.__match_args__)
            if len(self) != 2:
                raise ValueError(
                    f"Unpacking {type(self).__name__} gives its {len(self)} rows. {advice}"
                )
            warn(
                f"Unpacking {type(self).__name__} gives its two rows, and not two columns. {advice}"
            )
        return (self[row : row + 1] for row in range(len(self)))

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
        if first.ndim > 2:
            return f"{lines[0]}\n  of shape {tuple(first.shape)}"
        lines += [f"  {i}: {self._describe(i)}" for i in range(min(len(self), _ROWS_SHOWN))]
        return "\n".join([*lines, "  ..."] if len(self) > _ROWS_SHOWN else lines)

    def __getstate__(self) -> dict[str, Any]:
        classes = self._basis.classes
        basis = self._basis._asdict() | {"classes": None if classes is None else classes.array}
        basis["layout"] = tuple(self._basis.layout)
        return {"version": VERSION, "basis": basis, "arrays": self._arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = state if "version" in state else release_0_1.result_state(state)
        require_known_version(state["version"], "This pickle")
        classes = state["basis"]["classes"]
        basis = Basis(**state["basis"] | {"classes": None if classes is None else Labels(classes)})
        basis = basis._replace(layout=Layout(*basis.layout))
        fill(self, basis, **state["arrays"])

    def tree_flatten(self) -> tuple[list[Any], Basis]:
        # The sizes are leaves, so that a refit on more rows does not recompile anything.
        static = self._basis._replace(n_calibration=None, cell_sizes=None, receipt=None)
        rows = [getattr(self, name) for name in self._row_fields]
        return [*rows, self.n_calibration, self._groups, dense(self._basis.cell_sizes)], static

    @classmethod
    def tree_unflatten(cls, static: Basis, leaves: list[Any]) -> Self:
        *rows, n_calibration, groups, cell_sizes = leaves
        basis = static._replace(n_calibration=n_calibration, cell_sizes=cell_sizes)
        return assemble(cls, basis, **dict(zip(cls._row_fields, rows, strict=True)), _groups=groups)

    def _arrays(self) -> dict[str, Array]:
        names = self._row_fields if self._groups is None else (*self._row_fields, "_groups")
        return {name: getattr(self, name) for name in names}

    @abstractmethod
    def __conformal_measures__(self) -> Measures[Self]:
        """Return what metrics, reports and plots need to know of this kind of result."""

    @abstractmethod
    def _columns(self) -> dict[Any, Array]:
        """Return the columns of `to_frame`."""

    @abstractmethod
    def _describe(self, row: int) -> str:
        """Return one row in words."""


def dense(grid: Any) -> Array:
    return grid.toarray() if hasattr(grid, "toarray") else grid


def assemble(kind: type[R], basis: Basis, **arrays: Array) -> R:
    """Build a result from arrays that need no checks."""
    return fill(object.__new__(kind), basis, **arrays)


def fill(blank: R, basis: Basis, **arrays: Array) -> R:
    fields = vars(blank)
    for name, array in arrays.items():
        fields[name] = read_only(array)
    fields["_basis"] = basis
    register_pytree(type(blank))
    return blank


def measure(result: Any, kind: type[Result] = Result, caller: str = "A metric") -> Measures[Any]:
    """Return the measures of a result that has rows, all of them valid."""
    if isinstance(result, list) and result and isinstance(result[0], Result | Mapping):
        raise TypeError(
            f"{caller} takes one result, not a list of batches or of images' detections. Pad "
            "batches to one shape, and use the evaluate of a DetectionCalibrator for detections."
        )
    if not isinstance(result, kind):
        covering = (each for each in kind.__subclasses__() if hasattr(each, "contains"))
        kinds = [each.__name__ for each in covering] if kind is Result else []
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
            f"The input was invalid in {describe_rows(to_numpy(invalid).ravel())}. Predict on "
            "those outside jit to see why, or index the result to leave them out."
        )


def _positions(index: Array, n_rows: int) -> Array:
    """Check an index as NumPy does, since JAX would clamp it, at a cost of its own length."""
    if index.size:
        np.broadcast_to(False, n_rows)[index]
    return index if index.size else np.zeros(0, int)


def _is_unpacking_two(callee: FrameType | None) -> bool:
    """Python's own error for `lower, upper = intervals` comes too late for us to word it."""
    caller = callee and callee.f_back
    instruction = caller and caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
    return instruction == bytes([dis.opmap["UNPACK_SEQUENCE"], 2])
