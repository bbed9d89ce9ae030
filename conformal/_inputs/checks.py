"""What valid model outputs look like, and what to say about invalid ones."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from conformal._arrays import any_in_row, namespace, row_blocks, to_numpy
from conformal._backends import backend_of, is_traced
from conformal._errors import describe_rows
from conformal._kernels.rounding import computable
from conformal._typing import Array

# So few values are checked at once, which is quicker than going through them in blocks.
_FEW_VALUES = 4096


class InputRule(NamedTuple):
    """A fault that a row can have.

    Attributes:
        flags: Marks the faulty entries or rows of a block.
        problem: Completes the sentence "y_pred has ... in 3 of 10 rows".
        advice: The remedy, or a function that derives it from the first faulty row.
        effect: "refuse" the call, "warn", or "refuse_many": refuse calibration rows if more than
            `share` of them have the fault, since it then looks like a slip of the hand.
        share: For "refuse_many".
        argument: "y_pred", or for a regression also "y_true".
    """

    flags: Callable[[Array], Array]
    problem: str
    advice: str | Callable[[Array], str]
    effect: Literal["refuse", "warn", "refuse_many"] = "refuse"
    share: float = 0.5
    argument: Literal["y_pred", "y_true"] = "y_pred"


class Checks(NamedTuple):
    """Rules, and a cheap test that clears a whole block of them."""

    rules: tuple[InputRule, ...]
    clears: Callable[[Array], Array]


def describe_fault(rule: InputRule, name: str, flags: Array, first_row: Array = None) -> str:
    advice = rule.advice if isinstance(rule.advice, str) else rule.advice(first_row)
    return f"{name} has {rule.problem} in {describe_rows(flags)}. {advice}"


def enforce(rules: Iterable[InputRule], values: Array, name: str) -> None:
    """Raise for the first rule that any row breaks. Traced rows cannot be judged."""
    if is_traced(values):
        return
    is_small = type(values) is np.ndarray and values.size < _FEW_VALUES
    for rule in rules:
        if is_small and not _has_fault(rule, values):
            continue
        flags = flag_rows(rule, values)
        if flags.any():
            row = to_numpy(values[int(flags.argmax())]).astype(float)
            raise ValueError(describe_fault(rule, name, flags, row))


def _has_fault(rule: InputRule, values: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(len(values) and rule.flags(computable(values)).any())


def flag_rows(rule: InputRule, values: Array) -> Array:
    """Return one flag a row, in NumPy."""
    if not backend_of(values).is_numpy:
        found = any_in_row(rule.flags(computable(values)))
        return to_numpy(found) if found.any() else np.zeros(len(values), bool)  # nothing moves
    flags = np.empty(len(values), bool)
    with np.errstate(all="ignore"):
        for rows in row_blocks(len(values), values[:1].nbytes):
            flags[rows] = any_in_row(rule.flags(computable(values[rows])))
    return flags


def require_finite(values: Array, name: str) -> None:
    enforce([NOT_FINITE], values, name)


def _sum_tolerance(block: Array) -> float:
    """Loose enough for half precision, and for probabilities rounded to three decimals."""
    return 0.05 if block.shape[1] <= 100 else 0.25


def _clears_probabilities(block: Array) -> Array:
    if not block.min() >= 0:
        return False
    sums = np.vecdot(block, _ones(block.shape[1], block.dtype))
    return not np.count_nonzero(np.abs(sums - 1) >= _sum_tolerance(block))


_ones = lru_cache(maxsize=4)(np.ones)


def _not_finite_advice(row: Array) -> str:
    advice = "Mend or remove those rows; none is dropped silently."
    if row.ndim and np.isneginf(row).any() and not np.isnan(row).any():
        advice += " If these are logits or log-probabilities, pass logits=True."
    return advice


def _negative_advice(row: Array) -> str:
    is_log = row.max() <= 0 and abs(np.exp(row).sum() - 1) < 0.05
    look = "log-probabilities" if is_log else "logits"
    return f"These are not probabilities, and look like {look}. If so, pass logits=True."


def _sum_advice(row: Array) -> str:
    start = f"The first sums to {row.sum():.4g}, so these are not probabilities."
    if not row.any():
        return f"{start} If it is padding, pass ignore_label, and at predict pad with 1 / K."
    if abs(row.sum() - 100) < 5:
        return f"{start} They look like percentages: divide by 100."
    if row.max() <= 1:
        return (
            f"{start} They look like independent sigmoids. With one label a row, divide each "
            "row by its sum; with several, use RiskCalibrator."
        )
    return f"{start} If they are logits, pass logits=True."


def _single_column_advice(row: Array) -> str:
    return (
        "A single column is read as P(class 1). If these are log-odds, pass logits=True; if "
        "percentages, divide by 100; if hard labels, pass the model's predict_proba output."
    )


def _unusable_logits(block: Array) -> Array:
    # NaN and +inf carry through the maximum, and so does a row with every class masked.
    xp = namespace(block)
    return ~xp.isfinite(xp.max(block, axis=1))


NOT_FINITE = InputRule(
    lambda block: ~namespace(block).isfinite(block),
    "NaN, missing or infinite values",
    _not_finite_advice,
)

NOT_BINARY = InputRule(
    lambda block: (block != 0) & (block != 1),
    "values other than 0 and 1",
    "Pass booleans, and check that the arguments are not swapped.",
)

INVERTED_BOX = InputRule(
    lambda block: block[..., 2:] < block[..., :2],
    "x2 < x1 or y2 < y1",
    "These look like (x, y, width, height). Pass the corners (x1, y1, x2, y2).",
    "warn",
)

FINITE = Checks((NOT_FINITE,), lambda block: np.isfinite(block).all())

PROBABILITIES = Checks(
    (
        NOT_FINITE,
        InputRule(lambda block: block < 0, "negative values", _negative_advice),
        InputRule(
            lambda block: abs(block.sum(axis=1) - 1) > _sum_tolerance(block),
            "a sum other than 1",
            _sum_advice,
        ),
    ),
    _clears_probabilities,
)

UNIT_INTERVAL = Checks(
    (
        NOT_FINITE,
        InputRule(
            lambda block: (block < 0) | (block > 1), "values outside [0, 1]", _single_column_advice
        ),
    ),
    lambda block: block.min() >= 0 and block.max() <= 1,
)

LOGITS = Checks(
    (
        InputRule(
            _unusable_logits,
            "NaN, missing values, +inf or only -inf",
            "Logits must be finite, apart from -inf for a masked class.",
        ),
    ),
    lambda block: not _unusable_logits(block).any(),
)

LOG_ODDS = Checks(
    (
        LOGITS.rules[0]._replace(
            flags=lambda block: ~(block < np.inf), problem="NaN, missing values or +inf"
        ),
    ),
    lambda block: block.max() < np.inf,
)

DISTANCES = Checks(
    (
        NOT_FINITE,
        InputRule(
            lambda block: block < 0,
            "negative distances",
            "If rounding caused them, pass np.maximum(distances, 0). If they are similarities "
            "or logits, use a score for probabilities with logits=True.",
        ),
    ),
    lambda block: block.min() >= 0 and block.max() < np.inf,
)
