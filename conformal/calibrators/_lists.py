"""Keeps the items of a list that can be trusted: claims, passages or samples."""

from dataclasses import KW_ONLY
from typing import Annotated, Any, NamedTuple, Self, final

import numpy as np
from pydantic import Field

from conformal import kit
from conformal._typing import Array, ArrayLike, BoolArray
from conformal.calibrators._base import BaseCalibrator
from conformal.calibrators._registry import built_in_calibrator
from conformal.report import Report

# Items are ordered by (score, noise). These two lie beyond them all.
_BELOW_ALL, _ABOVE_ALL = (-np.inf, -1.0), (np.inf, 2.0)


class ListState(NamedTuple):
    cuts: Array  # a score and a noise for each group
    sizes: list[int]
    groups: kit.Groups
    precision: str
    has_ids: bool


@built_in_calibrator
@final
class ListFilter(BaseCalibrator[ListState]):
    """Keeps the highest items of each list, so that what is kept is right in 1 - alpha of lists.

    Pass exactly one of the three options that say what is right. The items of a list may depend on
    each other: only the lists need be exchangeable.

    Args:
        alpha: The share of lists that may go wrong.
        max_false: At most this many false items are kept (Mohri and Hashimoto, 2024).
        max_false_share: At most this share of the kept items are false.
        min_true: At least this many true items are kept.
        delta: Reach 1 - alpha with probability 1 - delta over the calibration lists.
        rand: Break ties by a noise. Without it, a tie at the top score can empty every list.
        seed: For that noise.

    Attributes:
        threshold_: The score at the cut.

    >>> scores, is_true = [[0.9, 0.4], [0.8, 0.6], [0.7]], [[1, 0], [1, 0], [1]]
    >>> ListFilter(0.25, max_false=0).fit(scores, is_true).predict([[0.5, 0.7], []])
    [array([False,  True]), array([], dtype=bool)]
    """

    alpha: kit.Level = 0.1
    _: KW_ONLY
    max_false: Annotated[int, Field(ge=0)] | None = None
    max_false_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    min_true: Annotated[int, Field(ge=1)] | None = None
    delta: kit.Level | None = None
    rand: bool = True
    seed: int = 0

    def check_options(self) -> None:
        """Refuse options that do not go together. The constructor calls this."""
        if [self.max_false, self.max_false_share, self.min_true].count(None) != 2:
            raise ValueError(
                "Pass exactly one of max_false, max_false_share and min_true. For no false claim, "
                "pass max_false=0; for a relevant passage, min_true=1."
            )

    @property
    def promise(self) -> str:
        """What is promised, in one sentence."""
        if self.min_true is not None:
            kept = f"at least {self.min_true} of their true items"
        elif self.max_false_share is not None:
            kept = f"items of which at most {kit.percent(self.max_false_share)} are false, or none"
        else:
            kept = (
                f"at most {self.max_false} of their false items"
                if self.max_false
                else "no false item"
            )
            kept += ", and perhaps nothing at all"
        state = getattr(self, "state_", None)
        return kit.exact_promise(
            f"{kit.percent(1 - self.alpha)} of new lists keep {kept}",
            n_calibration=state and sum(state.sizes),
            counted="lists",
            delta=self.delta,
            in_each_group=bool(state and state.groups.labels),
        )

    @property
    def threshold_(self) -> float | dict[Any, float]:
        """The score at the cut, or a dict of those by group. Noise decides the items that equal it.

        With `rand=False`, only `min_true` keeps those.
        """
        state = self.state_
        cuts = state.cuts[:, 0].tolist()
        return dict(zip(state.groups.labels, cuts, strict=True)) if state.groups.labels else cuts[0]

    def fit(
        self,
        scores: ArrayLike,
        is_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Calibrate on labelled lists, forgetting any earlier ones.

        Args:
            scores: A sequence of numbers for each list, higher for items that are likelier true.
                Lists have any length, zero too. A 2-D array is lists of one length.
            is_true: A boolean for each of those items.
            groups: A label for each list. The promise then holds in each group.
            ids: An integer or string for each list, hashed for its noise. Without ids, lists with
                the same scores have the same noise.

        Returns:
            This filter.
        """
        lists = kit.read_lists(scores, "scores")
        if not len(lists.values):
            raise ValueError("scores has no items. Pass some held-out lists.")
        flags = kit.read_list_flags(is_true, "is_true", like=lists)
        codes, known = kit.read_groups(groups, n_rows=len(lists))
        deciding = self._deciding_items(lists, self._noise(lists, ids), flags)
        sizes = np.bincount(codes)
        effect = "Every item is then " + ("kept." if self.min_true else "dropped.")
        ranks = kit.conformal_ranks(sizes, self.alpha, self.delta, known, "lists", effect)
        # For min_true a low item is the bad one, so the rank counts from the top.
        positions = sizes - ranks if self.min_true else ranks - 1
        in_order = deciding[np.lexsort((deciding[:, 1], deciding[:, 0], codes))]
        cuts = np.tile(_BELOW_ALL if self.min_true else _ABOVE_ALL, (len(sizes), 1))
        is_enough = ranks <= sizes
        cuts[is_enough] = in_order[(sizes.cumsum() - sizes + positions)[is_enough]]
        state = ListState(cuts, sizes.tolist(), known, lists.precision, ids is not None)
        if is_enough.all():
            self._warn_of_findings(lists, flags, self._kept(state, lists, codes, ids), codes)
        self.state_ = state
        return self

    def predict(
        self, scores: ArrayLike, *, groups: ArrayLike | None = None, ids: ArrayLike | None = None
    ) -> list[BoolArray] | BoolArray | Any:
        """Say which items to keep.

        Args:
            scores: As for `fit`.
            groups: One for each list, if `fit` had them.
            ids: Likewise.

        Returns:
            A boolean array for each list, in the order of its items. A 2-D array gives a 2-D array.
        """
        state, lists = self.state_, kit.read_lists(scores, "scores")
        codes, _ = kit.read_groups(groups, n_rows=len(lists), known=state.groups)
        return lists.split(self._kept(state, lists, codes, ids))

    def evaluate(
        self,
        scores: ArrayLike,
        is_true: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Report:
        """Measure on new labelled lists how often what is kept is right, and how much is kept.

        Args:
            scores: As for `fit`.
            is_true: As for `fit`.
            groups: As for `fit`.
            ids: As for `fit`.

        Returns:
            The report. `share_kept` and `empty_share` are means over the lists that had items.
        """
        state, lists = self.state_, kit.read_lists(scores, "scores")
        if not len(lists.values):
            raise ValueError("scores has no items, so there is nothing to measure.")
        flags = kit.read_list_flags(is_true, "is_true", like=lists)
        codes, _ = kit.read_groups(groups, n_rows=len(lists), known=state.groups)
        kept = self._kept(state, lists, codes, ids)
        n_kept, n_true, had_items = lists.count(kept), lists.count(kept & flags), lists.lengths > 0
        figures: dict[str, Any]
        if self.min_true:
            is_right = n_true >= self.min_true
            figures = {"floor_of_misses": np.mean(lists.count(flags) < self.min_true)}
        else:
            is_right = ~self._are_too_many(n_kept - n_true, n_kept)
            figures = {"right_if_not_empty": is_right[n_kept > 0].mean() if kept.any() else np.nan}
        return kit.rate_report(
            self,
            "share of right lists",
            is_right,
            n_calibration=state.sizes,
            groups=(codes, state.groups),
            at_least=1 - self.alpha,
            delta=self.delta,
            share_kept=(n_kept[had_items] / lists.lengths[had_items]).mean(),
            mean_size=n_kept.mean(),
            empty_share=np.mean(n_kept[had_items] == 0),
            figures=figures,
            counted="lists",
        )

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, to apply in SQL or another language.

        Returns:
            The options, and for each group the cut that an item's score must pass.
        """
        state = self.state_
        if self.rand:
            raise ValueError(
                "Ties are broken by a noise, which no rule of a few numbers can. Pass rand=False."
            )
        operator, cuts = ">=" if self.min_true else ">", []
        for group, bound in zip(state.groups.labels or [None], state.cuts[:, 0], strict=True):
            precision = _precision_of_ties(bound, state.precision)
            cuts.append({"group": group} | kit.cut(operator, bound, precision))
        groups = state.groups.labels or []
        return kit.rule_of(self, "scores", cuts, groups=groups, precision=state.precision)

    def _noise(self, lists: kit.Lists, ids: ArrayLike | None) -> Array:
        return lists.noise(self.seed, ids) if self.rand else np.zeros(len(lists.values))

    def _are_too_many(self, n_false: Array, n_kept: Array) -> Array:
        if self.max_false_share is None:
            return n_false > self.max_false
        return n_false > self.max_false_share * n_kept + 1e-9  # 0.29 * 100 is below 29

    def _deciding_items(self, lists: kit.Lists, noise: Array, flags: Array) -> Array:
        """Return the score and noise of the item at which each list turns wrong, or turns right."""
        order = np.lexsort((-noise, -lists.values, lists.owners))
        items, is_last = np.c_[lists.values, noise][order], np.diff(lists.owners, append=-1) != 0
        n_kept, totals = lists.places + 1, np.r_[0, flags[order].cumsum()]
        n_true = totals[1:] - totals[np.arange(len(order)) - lists.places]
        if self.min_true:
            turns = n_true >= self.min_true
        else:
            turns = self._are_too_many(n_kept - n_true, n_kept)
        # Items that tie are kept or dropped together.
        turns &= is_last | (items != np.roll(items, -1, axis=0)).any(axis=1)
        owners, first = np.unique(lists.owners[turns], return_index=True)
        deciding = np.tile(_BELOW_ALL, (len(lists), 1))
        deciding[owners] = items[turns][first]
        return deciding

    def _kept(self, state: ListState, lists: kit.Lists, codes: Array, ids: Any) -> Array:
        if (ids is not None) != state.has_ids:
            raise ValueError("Pass ids to every call or to none, so that all lists fare alike.")
        cut, noise_at_cut = state.cuts[codes[lists.owners]].T
        is_above, is_tied = lists.compare(cut, state.precision)
        noise = self._noise(lists, ids)
        wins_tie = noise >= noise_at_cut if self.min_true else noise > noise_at_cut
        return np.where(is_tied, wins_tie, is_above)

    def _warn_of_findings(self, lists: kit.Lists, flags: Array, kept: Array, codes: Array) -> None:
        if self.min_true:
            kit.warn_of_floor(
                np.bincount(codes, lists.count(flags) < self.min_true),
                np.bincount(codes),
                self.alpha,
                f"A list has fewer than {self.min_true} true items",
                "Add lists, make them longer, or raise alpha.",
            )
        if kit.falls_with_label(lists.values, flags):
            kit.warn("False items have higher scores than true ones. For distances, pass -scores.")
        elif not self.min_true and not np.bincount(codes, lists.count(kept)).all():
            remedy = "Pass ids=" if self.rand else "Leave rand=True"
            kit.warn(
                "The cut keeps no item of the calibration lists, or none in some group, since "
                f"false items tie at the top. {remedy} to break the ties, or allow more false ones."
            )


def _precision_of_ties(cut: float, precision: str) -> str:
    """A cut that may have come from a float32 ties with all that rounds to it, as in `compare`."""
    with np.errstate(over="ignore"):
        is_float32 = float(np.float32(cut)) == cut
    return "float32" if is_float32 and precision == "float64" else precision
