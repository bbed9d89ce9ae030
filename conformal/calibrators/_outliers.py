"""Flags rows that are stranger than normal ones, with few false alarms."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal, Self, cast, final

import numpy as np

from conformal._arrays import to_numpy
from conformal._backends import under_any_settings
from conformal._errors import preview, warn
from conformal._format.header import (
    Precision,
    checked_floats,
    checked_positions,
    from_items,
    to_items,
)
from conformal._inputs.finite import ONLY_NAN, Finite, rounded
from conformal._inputs.groups import Groups
from conformal._inputs.labels import Labels
from conformal._inputs.per_row import (
    PerRow,
    known_groups,
    names_by_argument,
    require_as_at_fit,
    without_none,
)
from conformal._options import Level, read_level
from conformal._reports import rules
from conformal._reports.promises import exact_promise, percent
from conformal._reports.rates import rate_report
from conformal._reports.report import Report
from conformal._stats.multiple_tests import discoveries
from conformal._stats.ranks import Target, p_value
from conformal._stats.sorted_scores import SortedScores
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator

# Fewer rows than this tie by chance in any rounded score.
_LARGE_TIE = 5


@dataclass(frozen=True, eq=False)
class OutlierState:
    """The normal rows' scores, turned so that higher is stranger, and the group of each."""

    scores: Array
    codes: Array
    precision: Precision
    groups: list[Any] | None
    names: dict[str, tuple[Any, ...]]
    _sorted: dict[str, SortedScores] = field(default_factory=dict)

    SAVED_AS: ClassVar[dict[str, str]] = {"codes": "groups"}

    def __post_init__(self) -> None:
        checked_floats("scores", self.scores, (len(self.codes),))
        checked_positions("groups", self.codes, self.scores.shape, len(self.groups or [None]))

    @cached_property
    def labels(self) -> Labels | None:
        return from_items(self.groups)

    def sorted_in(self, precision: str) -> SortedScores:
        if precision not in self._sorted:
            scores, n_groups = rounded(self.scores, precision), len(self.groups or [None])
            self._sorted[precision] = SortedScores(scores, self.codes, n_groups)
        return self._sorted[precision]

    def codes_of(self, groups: ArrayLike | None, n_rows: int) -> Array:
        given = without_none({"groups": groups})
        require_as_at_fit(given.keys(), without_none({"groups": self.groups}).keys())
        own = PerRow.read(given, n_rows, self.names).groups
        if own is None or self.labels is None:
            return np.zeros(n_rows, int)
        return known_groups(own, self.labels).codes


@built_in_calibrator
@final
class OutlierDetector(BaseCalibrator[OutlierState]):
    """Turns anomaly scores into p-values and flags (Bates et al., 2023).

    Args:
        alpha: The share of normal rows that may be flagged.
        outliers: Whether "high" or "low" scores are strange. scikit-learn's `score_samples` and
            `decision_function` give low ones.
        delta: Keep to alpha with probability 1 - delta over the calibration rows.

    Attributes:
        n_: The number of calibration rows.

    >>> detector = OutlierDetector(0.25, outliers="high").fit([1, 2, 3])
    >>> detector.p_values([3, 4]), detector.predict([3, 4])
    (array([0.5 , 0.25]), array([False,  True]))
    """

    alpha: Level = 0.05
    _: KW_ONLY
    outliers: Literal["high", "low"]
    delta: Level | None = None

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        state = self._core.state
        return exact_promise(
            f"at most {percent(self.alpha)} of normal rows are flagged",
            n_calibration=state and self.n_,
            counted="normal rows",
            delta=self._options.delta,
            in_each_group=bool(state and state.groups),
        )

    @property
    def n_(self) -> int:
        """The number of calibration rows."""
        return len(self.state_.scores)

    def fit(self, scores: ArrayLike, *, groups: ArrayLike | None = None) -> Self:
        """Calibrate on normal rows that the model was not trained on, forgetting any earlier ones.

        Args:
            scores: The anomaly score of each row. It may be infinite.
            groups: A label for each row. A new row is then compared with its own group alone.

        Returns:
            This detector.
        """
        read = Finite.column(scores, "scores", rule=ONLY_NAN).require_rows()
        given = without_none({"groups": groups})
        own = PerRow.read(given, len(read.values), {}).groups
        labels, codes = (own.labels, own.codes) if own else (None, np.zeros(len(read.values), int))
        if (np.abs(read.values) == 1).all() and np.ptp(read.values):
            warn("scores holds only -1 and 1, as predict gives. Pass the model's score_samples.")
        else:
            _warn_if_ties_hide_outliers(
                self._sign * read.values, codes, Target(self.alpha, self._options.delta)
            )
        target, effect = Target(self.alpha, self._options.delta), "No row can then be flagged."
        if labels is None:
            target.warn_if_too_few(len(codes), effect)
        elif short := labels.array[np.bincount(codes) < target.rows_needed].tolist():
            warn(target.too_few(f"the groups {preview(short)} have fewer", effect))
        precision, names = cast(Precision, read.precision), names_by_argument(given)
        self.state_ = OutlierState(
            self._sign * read.values, codes, precision, to_items(labels), names
        )
        return self

    @under_any_settings
    def p_values(self, scores: ArrayLike, *, groups: ArrayLike | None = None) -> FloatArray:
        """Say how usual rows are: (1 + calibration rows at least as strange) / (n + 1).

        With `delta`, each is the upper confidence bound on the share of such normal rows.

        Args:
            scores: The anomaly score of each new row.
            groups: One for each row, if `fit` had them.

        Returns:
            A p-value for each row.
        """
        read = Finite.column(scores, "scores", rule=ONLY_NAN)
        return cast(FloatArray, read.origin.asarray(self._p_values(read, groups)[0]))

    @under_any_settings
    def predict(
        self, scores: ArrayLike, *, fdr: float | None = None, groups: ArrayLike | None = None
    ) -> BoolArray:
        """Flag the rows whose p-value is at most alpha.

        Args:
            scores: The anomaly score of each new row.
            fdr: In place of alpha, bound the expected share of normal rows among those flagged.
                A row's flag then depends on the other rows of its batch.
            groups: One for each row, if `fit` had them.

        Returns:
            True for each outlier.
        """
        if fdr is not None and self._options.delta is not None:
            raise ValueError("fdr does not support delta: no guarantee holds for both. Drop one.")
        read = Finite.column(scores, "scores", rule=ONLY_NAN)
        p_values, sizes = self._p_values(read, groups)
        if fdr is None:
            flags = p_values <= self.alpha
        else:
            flags = discoveries(p_values, read_level(fdr, "fdr"), int(sizes.max(initial=0)))
        return cast(BoolArray, read.origin.asarray(flags))

    def evaluate(self, scores: ArrayLike, *, groups: ArrayLike | None = None) -> Report:
        """Measure the false-alarm rate on new normal rows, and in each group.

        Args:
            scores: As for `fit`: normal rows only.
            groups: As for `fit`.

        Returns:
            The report. The calibrator is not changed.
        """
        state, flags = self.state_, to_numpy(self.predict(scores, groups=groups))
        if not len(flags):
            raise ValueError("There are no rows, so there is nothing to measure.")
        return rate_report(
            self,
            "false-alarm rate",
            flags,
            n_calibration=np.bincount(state.codes).tolist(),
            groups=(state.codes_of(groups, len(flags)), Groups(list(state.groups or []))),
            at_most=self.alpha,
            delta=self._options.delta,
            share_kept=1 - flags.mean(),
        )

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The options, and for each group the cut beyond which `scores` are flagged.
        """
        state, operator = self.state_, ">" if self._sign > 0 else "<"
        bounds = state.sorted_in(state.precision).thresholds(
            Target(self.alpha, self._options.delta)
        )
        cuts = [
            {"group": group} | rules.cut(operator, self._sign * bound, state.precision)
            for group, bound in zip(state.groups or [None], bounds.tolist(), strict=True)
        ]
        groups = state.groups or []
        return rules.rule_of(self, "scores", cuts, groups=groups, precision=state.precision)

    @property
    def _sign(self) -> int:
        return 1 if self._options.outliers == "high" else -1

    def _p_values(self, read: Finite, groups: ArrayLike | None) -> tuple[Array, Array]:
        """Return each row's p-value, and the number of calibration rows behind it."""
        state = self.state_
        values, precision = read.beside(state.precision)
        normal, codes = state.sorted_in(precision), state.codes_of(groups, len(values))
        as_strange, n = normal.n_as_strange(self._sign * values, codes, None), normal.sizes[codes]
        if self._options.delta is None:
            return p_value(as_strange, n), n
        from scipy.special import betainccinv

        bound = betainccinv(1 + as_strange, n - as_strange, self._options.delta)
        return np.where(as_strange < n, bound, 1.0), n


def _warn_if_ties_hide_outliers(strangeness: Array, codes: Array, target: Target) -> None:
    """Warn if the threshold falls on a tie with next to nothing above it, as at a cap."""
    sizes = np.bincount(codes)
    cuts = SortedScores(strangeness, codes, len(sizes)).thresholds(target)[codes]
    n_tied, n_above = (
        np.bincount(codes, rows) for rows in (strangeness == cuts, strangeness > cuts)
    )
    n_flaggable = sizes + 1 - target.rank(sizes)
    (blocked,) = np.nonzero((n_tied >= _LARGE_TIE) & (10 * n_above < n_flaggable))
    if len(blocked):
        warn(
            f"{n_tied[blocked[0]]:.0f} of {sizes[blocked[0]]} normal rows tie at the strangest "
            f"score or near it, which is too many for alpha={target.alpha:g}. No row with that "
            "score can be flagged. If these are labels, or are capped, pass the model's raw scores."
        )
