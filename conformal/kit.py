"""What a calibrator of your own needs: to read its inputs, and to report on its promise."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import PlainValidator

from conformal._arrays import as_columns
from conformal._errors import describe_rows, preview, warn
from conformal._exports import publish
from conformal._inputs import labels
from conformal._inputs.batch import Output
from conformal._inputs.containers import as_numbers
from conformal._inputs.finite import ONLY_NAN, Finite, flag_column
from conformal._inputs.groups import Groups, read_groups
from conformal._inputs.lists import Lists, read_list_flags, read_lists
from conformal._inputs.names import column_order
from conformal._kernels.rounding import EPSILON
from conformal._options import Level
from conformal._reports.coverage import coverage_report
from conformal._reports.promises import exact_promise, percent
from conformal._reports.rates import rate_report
from conformal._reports.rules import cut, rule_of
from conformal._stats.findings import falls_with_label, warn_of_floor
from conformal._stats.ranks import Target
from conformal._typing import ArrayLike, BoolArray, FloatArray, IntArray, LabelArray
from conformal.scores._registry import name_of, resolve_score

__all__ = [
    "ClassLabels",
    "Groups",
    "Level",
    "Lists",
    "ScoreName",
    "allowance_for_rounding",
    "conformal_ranks",
    "coverage_report",
    "cut",
    "exact_promise",
    "falls_with_label",
    "percent",
    "precision_of",
    "rate_report",
    "read_column",
    "read_flags",
    "read_groups",
    "read_labels",
    "read_list_flags",
    "read_lists",
    "read_probabilities",
    "read_table",
    "refuse_rows",
    "rule_of",
    "split_rows",
    "warn",
    "warn_of_floor",
]


def _as_name_or_dict(score: Any) -> Any:
    resolved = resolve_score(score)
    if isinstance(score, str) or not (name := name_of(resolved)):
        return score
    return {"name": name, **dict(resolved)}


def _as_list_or_dict(classes: Any) -> Any:
    read = None if classes is None else labels.read_classes(classes)
    return dict(classes) if isinstance(classes, Mapping) else read and list(read.items)


# Options to hand on to a `Calibrator`. They take every form that it does, and can be saved.
ScoreName: TypeAlias = Annotated[Any, PlainValidator(_as_name_or_dict)]
ClassLabels: TypeAlias = Annotated[Any, PlainValidator(_as_list_or_dict)]


def read_column(
    value: ArrayLike, name: str, *, n_rows: int | None = None, infinite: bool = False
) -> FloatArray:
    """Read one finite number a row, from any container.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.
        infinite: Whether infinite numbers will do too.

    Returns:
        A new float64 array of shape (n,).
    """
    if infinite:
        return Finite.column(value, name, n_rows, ONLY_NAN).values
    return Finite.column(value, name, n_rows).values


def read_table(
    value: ArrayLike,
    name: str,
    *,
    n_rows: int | None = None,
    columns: Sequence[Any] | None = None,
    like: Sequence[Any] | None = None,
) -> tuple[FloatArray, tuple[Any, ...]]:
    """Read several finite numbers a row, from any container.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.
        columns: What this returned at `fit`. A frame's columns are then matched by name.
        like: What this returned for another argument, whose columns these go with.

    Returns:
        A new float64 array of shape (n, d), and the names of its columns, or else their numbers.
    """
    numbers = as_numbers(value, name)
    values = Finite.read(numbers, name).values
    table, names = as_columns(values), numbers.names
    aliases = tuple(like or ()) or None
    width = len(columns or like or range(table.shape[1]))
    table = table if len(table) else table.reshape(0, width)
    wanted = (len(table) if n_rows is None else n_rows, width)
    if values.ndim > 2 or table.shape != wanted:
        if values.shape == (width,):
            raise ValueError(f"{name} has shape {values.shape}. For one row, pass a batch of one.")
        raise ValueError(f"{name} has shape {values.shape}, but must have shape {wanted}.")
    if columns is None:
        order = column_order(name, names, None, aliases) or list(range(width))
        return table[:, order], tuple((names or like or range(width))[at] for at in order)
    order = column_order(name, names, tuple(columns), aliases) or list(range(width))
    return table[:, order], tuple(columns)


def read_flags(value: ArrayLike, name: str, *, n_rows: int | None = None) -> BoolArray:
    """Read one boolean a row, from any container. Zeros and ones will do.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.

    Returns:
        A new boolean array of shape (n,).
    """
    return flag_column(value, name, n_rows)


def read_labels(value: ArrayLike, name: str, *, n_rows: int | None = None) -> LabelArray:
    """Read one label a row, such as its group, from any container. None may be missing.

    Args:
        value: What the user passed.
        name: What errors call it.
        n_rows: How many rows it must have.

    Returns:
        A new array of shape (n,). The rows of a table become tuples.
    """
    return np.array(labels.read_labels(value, name, n_rows))


def read_probabilities(
    y_pred: ArrayLike, name: str, *, like: Any, y_true: ArrayLike | None = None
) -> tuple[FloatArray, Any]:
    """Read a classifier's outputs as a fitted `Calibrator` does, with its classes and options.

    Args:
        y_pred: What the user passed.
        name: What errors call it.
        like: That calibrator.
        y_true: The true labels, if there are any.

    Returns:
        (n, K) probabilities in the order of its `classes_`, and each label's column or None.
    """
    task = like.state_.task
    try:
        batch = task.read(y_pred, y_true).on_host("Reading probabilities")
        (probs,) = batch.collect(lambda block: [block.y_pred], Output((len(task.classes),)))
    except (ValueError, TypeError) as error:
        raise type(error)(str(error).replace("y_pred", name)) from None
    return probs.astype(float, copy=False), batch.y_true


def precision_of(value: ArrayLike) -> float:
    """Say how finely an argument's numbers are stored. Keep that in the state.

    Args:
        value: What the user passed.

    Returns:
        The relative step of its float type; that of float64 for anything else.
    """
    try:
        return EPSILON[as_numbers(value, "value").precision]
    except (TypeError, ValueError):
        return EPSILON["float64"]


def allowance_for_rounding(y_pred: ArrayLike | None, of_y_pred: float, of_y_true: float) -> float:
    """Say by what share to widen a result, so that ties survive a change of precision.

    Args:
        y_pred: What the user has passed now; None for rows like those of `fit`.
        of_y_pred: The precision of `y_pred` at `fit`.
        of_y_true: That of the true values at `fit`.

    Returns:
        The share; zero if nothing was rounded differently.
    """
    now = of_y_pred if y_pred is None else precision_of(y_pred)
    of_outputs = max(now, of_y_pred) if now != of_y_pred else 0.0
    return of_outputs + (of_y_true if of_y_true > EPSILON["float64"] else 0.0)


def refuse_rows(is_faulty: BoolArray, name: str, problem: str, advice: str) -> None:
    """Raise a `ValueError` that names the first flagged rows, if there are any.

    Args:
        is_faulty: One flag a row.
        name: The argument.
        problem: Completes the sentence "y_pred has ... in 3 of 10 rows".
        advice: The remedy.
    """
    if is_faulty.any():
        raise ValueError(f"{name} has {problem} in {describe_rows(is_faulty)}. {advice}")


def split_rows(n_rows: int, share: float, seed: int) -> tuple[IntArray, IntArray]:
    """Split rows at random: some to learn from, and the others to calibrate on.

    Args:
        n_rows: How many there are.
        share: That of the first part.
        seed: Any integer.

    Returns:
        The positions of each part. Neither is empty.
    """
    if n_rows < 2:
        raise ValueError(f"There are {n_rows} calibration rows. Pass more held-out rows.")
    order = np.random.default_rng(abs(seed)).permutation(n_rows)
    size = min(max(round(share * n_rows), 1), n_rows - 1)
    return order[:size], order[size:]


def conformal_ranks(
    sizes: IntArray, alpha: float, delta: float | None, groups: Groups, counted: str, effect: str
) -> IntArray:
    """Find the rank of each group's threshold among its scores, and warn if it has too few.

    Args:
        sizes: The number of calibration rows in each group.
        alpha: The share of new scores that may exceed the threshold.
        delta: The chance of falling short, if the promise has one.
        groups: What `read_groups` returned.
        counted: What the warning calls the rows.
        effect: A sentence on what too few of them lead to.

    Returns:
        The ranks, from 1 for the least score. That of a group with too few rows is its size plus 1.
    """
    target = Target(alpha, delta, counted=f"calibration {counted}")
    if not groups.labels:
        target.warn_if_too_few(int(sizes[0]), effect)
    elif short := [groups.labels[at] for at in np.flatnonzero(sizes < target.rows_needed)]:
        warn(target.too_few(f"the groups {preview(short)} have fewer", effect))
    return target.rank(sizes)


publish(globals())
