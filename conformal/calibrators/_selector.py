"""Picks the rows that are likely positives, with a promise on recall, precision or false picks."""

import math
from typing import Any, NamedTuple, Self, final

import numpy as np
from pydantic import model_validator

from conformal._backends import NUMPY, under_any_settings
from conformal._errors import names_misspelt_keywords, warn
from conformal._format.header import Precision, Record, Saved
from conformal._inputs.checks import NOT_BINARY, enforce
from conformal._inputs.finite import Finite, rounded
from conformal._kernels.rounding import coarsest
from conformal._options import Level, Options, as_fraction, only_one
from conformal._stats.multiple_tests import discoveries
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._stats.selective import Cut, Tally, cut_by_error_rate
from conformal._typing import Array, ArrayLike, BoolArray
from conformal.calibrators._base import BaseCalibrator

_DELTA_FOR_PRECISION = 0.1


class Selection(Options):
    """`Selector` describes these."""

    recall: Level | None = None
    precision: Level | None = None
    fdr: Level | None = None
    delta: Level | None = None

    @model_validator(mode="after")
    def _one_promise(self) -> Self:
        if only_one(self, ("recall", "precision", "fdr")) == "fdr" and self.delta is not None:
            raise ValueError("fdr does not support delta. Drop it, or ask for a precision.")
        return self


class _SelectorRecord(Record):
    n: int
    precision: Precision
    cut: tuple[float, float]


class SelectorState(NamedTuple):
    """A cut, or for `fdr` the negatives' values in ascending order."""

    record: _SelectorRecord
    negatives: Array | None

    def dump(self) -> Saved:
        return Saved(dict(self.record), {"negatives": self.negatives})


@final
class Selector(BaseCalibrator[Selection, SelectorState]):
    """Selects rows by a model's score. Pass exactly one of `recall`, `precision` and `fdr`.

    Args:
        recall: Select at least this share of the positives, on average.
        precision: At least this share of the selected rows are positives, with probability
            1 - delta.
        fdr: Bound the expected share of negatives among a batch's selected rows (Jin and Candès,
            2023). A row's answer then depends on the other rows of its batch.
        delta: The chance, over the calibration rows, of falling short. For `precision` it is 0.1
            by default.

    Attributes:
        threshold_: The least value that is selected. There is none with `fdr`.
        n_: The number of calibration rows.

    >>> Selector(recall=0.75).fit([1, 2, 3, 4], [False, True, True, True]).predict([1.5, 2])
    array([False,  True])
    """

    _options_type = Selection

    @names_misspelt_keywords
    def __init__(
        self,
        *,
        recall: float | None = None,
        precision: float | None = None,
        fdr: float | None = None,
        delta: float | None = None,
    ) -> None:
        self._configure(Selection(recall=recall, precision=precision, fdr=fdr, delta=delta))

    @property
    def threshold_(self) -> float:
        """The least value that is selected."""
        record = self._fitted().record
        if self._options.fdr is not None:
            raise AttributeError("With fdr there is no threshold_: each batch has its own.")
        at_least, above = record.cut
        if math.isfinite(above):  # a step in float64 would be lost when compared with float32
            is_narrow = rounded([above], "float32")[0] == above
            precision = coarsest(record.precision, "float32" if is_narrow else "float64")
            bound, end = NUMPY.cast(np.array([above, np.inf]), precision)
            return float(np.nextafter(bound, end))
        return at_least

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return self._fitted().record.n

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: Any number for each row, higher for likelier positives.
            y_true: True for each positive.

        Returns:
            This selector.
        """
        options, read = self._options, Finite.column(y_pred, "y_pred").require_rows()
        values, is_positive = read.values, _read_truth(y_true, len(read.values))
        cut, negatives = Cut(), None
        if options.recall is not None:
            cut = _cut_by_recall(values[is_positive], options.recall, options.delta)
        elif options.precision is not None:
            cut = cut_by_error_rate(
                Tally(values, ~is_positive),
                _complement(options.precision),
                options.delta or _DELTA_FOR_PRECISION,
                f"precision={options.precision:g}",
            )
        else:
            negatives = np.sort(values[~is_positive])
        fields = {"n": len(values), "precision": read.precision, "cut": cut}
        self._core.replace(SelectorState(_SelectorRecord.model_validate(fields), negatives))
        return self

    @under_any_settings
    def predict(self, y_pred: ArrayLike) -> BoolArray:
        """Select among new rows.

        Args:
            y_pred: The same model's number for each row.

        Returns:
            True for each selected row.
        """
        (record, negatives), read = self._fitted(), Finite.column(y_pred, "y_pred")
        values, precision = read.beside(record.precision)
        if negatives is not None and self._options.fdr is not None:
            as_high = len(negatives) - np.searchsorted(rounded(negatives, precision), values)
            selected = discoveries((1 + as_high) / (1 + record.n), self._options.fdr, record.n)
        else:
            at_least, above = rounded(record.cut, precision)
            selected = (values >= at_least) & (values > above)
        delivered: BoolArray = read.origin.asarray(selected)
        return delivered

    def _restore(self, saved: Saved, task: Any) -> SelectorState:
        negatives = None
        if self._options.fdr is not None:
            negatives = saved.floats("negatives", (len(saved.arrays["negatives"]),))
        return SelectorState(_SelectorRecord(**saved.record), negatives)


def _read_truth(y_true: ArrayLike, n_rows: int) -> Array:
    try:
        truth = Finite.column(y_true, "y_true", n_rows).values
    except TypeError as error:
        raise TypeError(f'{error} Pass booleans, such as y_true == "fraud".') from None
    enforce([NOT_BINARY], truth, "y_true")
    return truth == 1


def _cut_by_recall(positives: Array, recall: float, delta: float | None) -> Cut:
    target, n = Target(_complement(recall), delta), len(positives)
    if n < target.rows_needed:
        warn(
            f"recall={recall:g} needs at least {target.rows_needed} positive calibration rows, but "
            f"there are {n}, so every row is selected. Add positives or lower recall."
        )
        return Cut()
    return Cut(0.0 - float(column_thresholds(-positives, int(target.rank(n)))[0]))


def _complement(level: float) -> float:
    return float(1 - as_fraction(level))
