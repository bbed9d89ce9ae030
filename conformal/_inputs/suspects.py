"""Rows that are usable, but look like a slip of the hand."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from conformal._arrays import namespace, sample_rows, widest
from conformal._backends import is_traced
from conformal._errors import preview, warn
from conformal._inputs.batch import Batch
from conformal._inputs.checks import InputRule, describe_fault, flag_rows
from conformal._inputs.names import BY_POSITION, Names, are_default, words
from conformal._typing import Array

_ENOUGH_ROWS = 10
_SECOND_OF_A_PAIR = {"upper", "high", "hi", "max", "spread", "std", "sd", "sigma", "scale"}


class SoftRules(NamedTuple):
    """The rules that do not refuse a row by itself. Their flags are (rows, rules)."""

    rules: Sequence[InputRule]

    def flag(self, batch: Batch) -> Array:
        if not self.rules or batch.traced:
            return np.zeros((0, len(self.rules)), bool)
        arguments = {"y_pred": batch.ordered(batch.values), "y_true": batch.y_true}
        flags = np.zeros((batch.n_rows, len(self.rules)), bool)
        for column, rule in zip(flags.T, self.rules, strict=True):
            if arguments[rule.argument] is not None:
                column[:] = flag_rows(rule, arguments[rule.argument])
        return flags

    def warn_of_rows(self, suspects: Array) -> None:
        for flags, rule in zip(suspects.T, self.rules, strict=True):
            if rule.effect == "warn" and flags.any():
                warn(describe_fault(rule, rule.argument, flags))

    def refuse_many(self, suspects: Array) -> None:
        """Refuse calibration rows of which too many have one fault."""
        for flags, rule in zip(suspects.T, self.rules, strict=True):
            if rule.effect == "refuse_many" and flags.mean() > rule.share:
                raise ValueError(describe_fault(rule, rule.argument, flags))


def warn_if_probabilities(logits: Array) -> None:
    """Logits hardly ever lie between 0 and 1 and sum to one."""
    if is_traced(logits) or not len(logits) or not 0 <= logits[(0,) * logits.ndim] <= 1:
        return
    rows = widest(logits[sample_rows(len(logits))])
    # Padding counts for nothing, and an even row stands for an ignored one.
    if rows.ndim > 1:
        rows = namespace(rows).where(rows == -np.inf, 0, rows)
        rows = rows[(rows != rows[:, :1]).any(axis=1)]
    if not len(rows):
        return
    if rows.ndim == 1:
        fits, how = len(rows) >= 2 * _ENOUGH_ROWS, "lies between 0 and 1"
    else:
        tolerance = 0.05 if len(rows) >= _ENOUGH_ROWS else 1e-5
        fits, how = bool((abs(rows.sum(axis=1) - 1) < tolerance).all()), "has rows that sum to one"
    if fits and ((rows >= 0) & (rows <= 1)).all():
        warn(
            f"y_pred {how}, so it looks like probabilities, but it is read as logits. Pass the "
            "model's logits, or use a score for probabilities without logits=True."
        )


def warn_if_flattened(positions: tuple[int, ...]) -> None:
    if len(positions) == 1:
        warn(
            "y_pred has only two axes, so with class_axis each row counts as a unit. If these are "
            "tokens or pixels, that loses the promise: keep the batch axis, or pass units."
        )


def warn_if_pair_is_reversed(names: Names) -> None:
    """Where `fit` saw no names to match, they may still say that the second column comes first."""
    if len(names) != 2 or are_default(names):
        return
    first, second = (set(words(name)) for name in names)
    levels = [
        [word for word in own if isinstance(word, Decimal)]
        for own in (first - second, second - first)
    ]
    is_descending = len(levels[0]) == len(levels[1]) == 1 and levels[0] > levels[1]
    if (first - second) & _SECOND_OF_A_PAIR or is_descending:
        warn(
            f"y_pred has the columns {preview(names)}, which look reversed. fit saw no names, so "
            f"they were read as (low, high) or (mean, spread). {BY_POSITION}"
        )
