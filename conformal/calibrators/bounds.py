"""Chooses a setting whose expected loss is bounded, from a table of losses."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from conformal._arrays import read_only
from conformal._errors import names_misspelt_keywords, warn
from conformal._inputs.checks import NOT_BINARY, NOT_FINITE, InputRule, enforce
from conformal._inputs.containers import as_array, as_numbers
from conformal._inputs.frames import columns_of, is_series
from conformal._options import warn_if_confidence_level
from conformal._stats.findings import warn_of_floor
from conformal._stats.multiple_tests import holm
from conformal._stats.risk import SLACK, Bound, RiskBound
from conformal._typing import Array, ArrayLike, BoolArray, FloatArray

__all__ = ["RiskControl", "control_risk"]


@dataclass(frozen=True, eq=False)
class RiskControl:
    """What `control_risk` found.

    Attributes:
        index: The first certified column, or None if there is none.
        value: Its entry in `settings`, or None.
        certified: A flag for each column.
        risks: The mean loss of each column.
    """

    index: int | None
    value: Any
    certified: BoolArray
    risks: FloatArray


@names_misspelt_keywords
def control_risk(
    losses: ArrayLike,
    alpha: float = 0.1,
    *,
    settings: ArrayLike | None = None,
    method: Literal["crc", "rcps", "ltt"] = "crc",
    delta: float | None = None,
    bound: Bound = "hoeffding-bentkus",
    seed: int = 0,
) -> RiskControl:
    """Find the first setting, such as a threshold, whose expected loss is at most alpha.

    Args:
        losses: (n, settings) losses in [0, 1] on held-out rows. Order the columns from the one
            that you would like best to the safest.
        alpha: The bound on the expected loss.
        settings: What each column stands for; its index by default.
        method: "crc" bounds the risk on average over calibration sets, and needs each row's loss
            never to rise along the columns, and the last column's never to exceed alpha on any
            possible row (Angelopoulos et al., 2024). "rcps" bounds it with
            probability 1 - delta, testing from the last column back (Bates et al., 2021). "ltt"
            does so for columns in any order, with Holm's correction (Angelopoulos et al., 2021).
        delta: For "rcps" and "ltt"; 0.1 by default.
        bound: Their test. "binomial" is exact, for losses of 0 and 1. "betting" takes any loss,
            and certifies the most when losses are fractions.
        seed: For the order in which "betting" takes the rows.

    Returns:
        The first certified setting, and which others are certified.

    >>> losses = [[1, 0, 0]] * 9 + [[1, 1, 0]] * 10
    >>> control_risk(losses, alpha=0.1, settings=[0.9, 0.5, 0.1]).value
    0.1
    """
    test = RiskBound(alpha=alpha, method=method, delta=delta, bound=bound, seed=seed)
    warn_if_confidence_level(test.alpha)
    warn_if_confidence_level(test.delta or 0, "delta")
    table = np.asarray(as_numbers(losses, "losses").values, float)
    if table.ndim != 2 or not table.size:
        raise ValueError(f"losses has shape {table.shape}. Pass (n, settings), with n > 0.")
    n, width = table.shape
    values = range(width) if settings is None else _each(settings)
    if len(values) != width:
        raise ValueError(f"losses has {width} columns, but there are {len(values)} settings.")
    enforce([NOT_FINITE, _UNBOUNDED], table, "losses")
    if method == "crc":
        enforce([_RISING], table, "losses")
    if bound == "binomial":
        enforce([_FRACTIONAL], table, "losses")
    totals = table.sum(axis=0)
    certified = _certified(test, table)
    index = int(certified.argmax()) if certified.any() else None
    if index is None:
        warn(
            f"No setting can be certified at alpha={test.alpha:g}: the least mean loss is "
            f"{totals.min() / n:.3g}, on {n} rows. Add rows or safer settings, or raise alpha."
        )
    elif method == "crc" and (table[:, -1] > test.alpha).any():
        remedy = 'Add rows or a safer setting, raise alpha, or pass method="rcps".'
        warn_of_floor(totals[-1], n, test.alpha, "Even the safest setting has a loss", remedy)
    value = None if index is None else values[index]
    return RiskControl(index, value, read_only(certified), read_only(totals / n))


def _each(settings: ArrayLike) -> list[Any]:
    """Return the settings as they came. One array of them all would give them one type."""
    if isinstance(settings, list | tuple) or is_series(settings):
        return list(settings)
    if not isinstance(settings, np.ndarray) and (table := columns_of(settings)):
        return [list(row) for row in zip(*map(_each, table.columns), strict=True)]
    values = settings if isinstance(settings, np.ndarray) else as_array(settings, "settings")
    return list(values if values.dtype.kind in "Mm" else values.tolist())


def _certified(test: RiskBound, table: Array) -> Array:
    if test.method == "crc":
        passes = table.sum(axis=0) <= test.allowed_loss(len(table))
    else:
        if test.bound == "betting":
            p_values = test.p_values_by_betting(table[test.shuffle(len(table), table)])
        else:
            p_values = test.p_values_of_sums(table.sum(axis=0), len(table))
        if test.method == "ltt":
            return holm(p_values, test.error_chance)
        passes = p_values <= test.error_chance
    return np.logical_and.accumulate(passes[::-1])[::-1]


_FRACTIONAL = NOT_BINARY._replace(advice='"binomial" takes no others. Pass bound="betting".')
_UNBOUNDED = InputRule(
    lambda block: (block < 0) | (block > 1),
    "values outside [0, 1]",
    "Divide the losses, and alpha, by the largest loss that is possible.",
)
_RISING = InputRule(
    lambda block: block[:, 1:] > block[:, :-1] + SLACK,
    "a loss that rises along the columns",
    'Order the columns from boldest to safest, or pass method="ltt".',
)
