"""Picks the rows that are likely positives, with a promise on recall, precision or false picks."""

import math
from dataclasses import KW_ONLY, replace
from typing import Any, NamedTuple, Self, cast, final

import numpy as np

from conformal._arrays import to_numpy
from conformal._backends import NUMPY, under_any_settings
from conformal._errors import warn
from conformal._format.header import Precision
from conformal._inputs.finite import Finite, flag_column, rounded
from conformal._kernels.rounding import coarsest
from conformal._options import Level, complement, only_one
from conformal._reports import rules
from conformal._reports.promises import exact, exchangeable, percent
from conformal._reports.rates import discovery_report, rate_report
from conformal._reports.report import Report
from conformal._stats.findings import falls_with_label
from conformal._stats.multiple_tests import discoveries
from conformal._stats.ranks import Target, p_value
from conformal._stats.selective import Cut, Tally, cut_by_error_rate, cut_by_share_lost
from conformal._typing import Array, ArrayLike, BoolArray
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator

_DELTA_FOR_PRECISION = 0.1


class SelectorState(NamedTuple):
    """A cut, or for `fdr` the negatives' values in ascending order.

    `n_positives` is kept for `recall` alone, and files of format 2 lack it.
    """

    n: int
    precision: Precision
    cut: Cut
    negatives: Array | None = None
    n_positives: int | None = None


@built_in_calibrator
@final
class Selector(BaseCalibrator[SelectorState]):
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

    _: KW_ONLY
    recall: Level | None = None
    precision: Level | None = None
    fdr: Level | None = None
    delta: Level | None = None

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        if (
            only_one(self._options, ("recall", "precision", "fdr")) == "fdr"
            and self._options.delta is not None
        ):
            raise ValueError("fdr does not support delta. Drop it, or ask for a precision.")

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        condition = exchangeable(getattr(self, "n_", None))
        if self._options.recall is not None:
            claim = f"at least {percent(self._options.recall)} of the positives are selected"
        elif self._options.precision is not None:
            claim = (
                f"at least {percent(self._options.precision)} of the selected rows are positives"
            )
            condition = f"all rows are independent of each other, and {condition}"
        else:
            share = percent(self._options.fdr or 0)
            claim = f"at most {share} of a batch's selected rows are negatives"
        return exact(claim, condition, self._delta)

    @property
    def answers_rows_alone(self) -> bool:
        """False with `fdr`, where the other rows of a batch matter."""
        return self._options.fdr is None

    @property
    def threshold_(self) -> float:
        """The least value that is selected."""
        state = self.state_
        if self._options.fdr is not None:
            raise AttributeError("With fdr there is no threshold_: each batch has its own.")
        at_least, above = state.cut
        if math.isfinite(above):  # a step in float64 would be lost when compared with float32
            is_narrow = rounded([above], "float32")[0] == above
            precision = coarsest(state.precision, "float32" if is_narrow else "float64")
            bound, end = NUMPY.cast(np.array([above, np.inf]), precision)
            return float(np.nextafter(bound, end))
        return at_least

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return self.state_.n

    def fit(self, y_pred: ArrayLike, y_true: ArrayLike) -> Self:
        """Calibrate on held-out rows, forgetting any earlier ones.

        Args:
            y_pred: Any number for each row, higher for likelier positives.
            y_true: True for each positive.

        Returns:
            This selector.
        """
        read = Finite.column(y_pred, "y_pred").require_rows()
        values, is_positive = read.values, flag_column(y_true, "y_true", len(read.values))
        if falls_with_label(values, is_positive):
            warn(
                "y_pred is lower for the positives. Pass the positive class's column, or negate it."
            )
        state = SelectorState(len(values), cast(Precision, read.precision), Cut())
        if self._options.recall is not None:
            target = Target(
                complement(self._options.recall),
                self._options.delta,
                counted="positive calibration rows",
            )
            effect, asked = "Then every row is selected.", f"recall={self._options.recall:g}"
            cut = cut_by_share_lost(values[is_positive], target, effect, asked)
            self.state_ = state._replace(cut=cut, n_positives=int(is_positive.sum()))
        elif self._options.precision is not None:
            tally, asked = Tally(values, ~is_positive), f"precision={self._options.precision:g}"
            cut = cut_by_error_rate(tally, complement(self._options.precision), self._delta, asked)
            self.state_ = state._replace(cut=cut)
        else:
            self.state_ = state._replace(negatives=np.sort(values[~is_positive]))
        return self

    @under_any_settings
    def predict(self, y_pred: ArrayLike) -> BoolArray:
        """Select among new rows.

        Args:
            y_pred: The same model's number for each row.

        Returns:
            True for each selected row.
        """
        state, read = self.state_, Finite.column(y_pred, "y_pred")
        values, precision = read.beside(state.precision)
        if self._options.fdr is not None:
            negatives = rounded(state.negatives, precision)
            as_high = len(negatives) - np.searchsorted(negatives, values)
            selected = discoveries(p_value(as_high, state.n), self._options.fdr, state.n)
        else:
            at_least, above = rounded(state.cut, precision)
            selected = (values >= at_least) & (values > above)
        return cast(BoolArray, read.origin.asarray(selected))

    def evaluate(self, y_pred: ArrayLike, y_true: ArrayLike) -> Report:
        """Measure the recall, precision or false-discovery rate on one batch of new labelled rows.

        Args:
            y_pred: As for `fit`.
            y_true: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        state, selected = self.state_, to_numpy(self.predict(y_pred))
        is_positive = flag_column(y_true, "y_true", len(selected))
        if not len(selected):
            raise ValueError("There are no rows, so there is nothing to measure.")
        if self._options.fdr is not None:
            return discovery_report(
                self, ~is_positive[selected], len(selected), state.n, self._options.fdr
            )
        if self._options.recall is not None:
            measure, outcomes, counted = "recall", selected[is_positive], "positives"
        else:
            measure, outcomes, counted = "precision", is_positive[selected], "selected rows"
        report = rate_report(
            self,
            measure,
            outcomes,
            n_calibration=state.n_positives or round(state.n * len(outcomes) / len(selected)),
            at_least=self._options.recall or self._options.precision,
            delta=self._delta,
            share_kept=selected.mean(),
            counted=counted,
        )
        return replace(report, n_calibration=state.n)

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The options, and the cut that `y_pred` must pass.
        """
        state = self.state_
        if self._options.fdr is not None:
            raise ValueError(
                "With fdr each batch has its own cut, which needs the calibration rows. Ask for a "
                "precision, or use save and conformal.load."
            )
        own = rules.cut(*state.cut.comparison, state.precision)
        return rules.rule_of(self, "y_pred", [own], precision=state.precision)

    @property
    def _delta(self) -> Any:
        return self._options.delta or (_DELTA_FOR_PRECISION if self._options.precision else None)
