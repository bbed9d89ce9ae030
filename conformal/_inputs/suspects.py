"""Rows that are usable, but look like a slip of the hand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from conformal._backends import is_traced
from conformal._errors import warn
from conformal._inputs.batch import Batch
from conformal._inputs.checks import InputRule, describe_fault, flag_rows
from conformal._typing import Array


class SoftRules(NamedTuple):
    """The rules that do not refuse a row by itself. Their flags are (rows, rules)."""

    rules: Sequence[InputRule]

    def flag(self, batch: Batch) -> Array:
        if not self.rules or is_traced(batch.values):
            return np.zeros((0, len(self.rules)), bool)
        values = batch.ordered(batch.values)
        return np.stack([flag_rows(rule, values) for rule in self.rules], axis=1)

    def warn_of_rows(self, suspects: Array) -> None:
        for flags, rule in zip(suspects.T, self.rules, strict=True):
            if rule.effect == "warn" and flags.any():
                warn(describe_fault(rule, "y_pred", flags))

    def judge_majority(self, suspects: Array) -> None:
        """Refuse calibration rows of which most have one fault."""
        for flags, rule in zip(suspects.T, self.rules, strict=True):
            if rule.effect == "refuse_most" and flags.mean() > 0.5:
                raise ValueError(describe_fault(rule, "y_pred", flags))
