"""Calls the C kernel. Each function returns None where NumPy must do the work.

That is so without the kernel, for other arrays than it takes, and if any row may be invalid.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from conformal._kernels.threads import all_in_threads
from conformal._typing import Array

Kernel = Literal["numpy", "portable", "avx2", "avx512"]

# The formula of 1 - p, which needs no ranks and no grid.
LAC = b""

# As in c/module.c.
_LEVELS: tuple[Kernel, ...] = ("portable", "avx2", "avx512")
_SCORES, _SETS, _SOFTMAX, _MOST_CLASSES = 0, 1, 2, 1 << 21
# Enough work to be worth a thread, and little enough for an interrupt to be heard.
_ENTRIES_OF_A_PART, _POINTS_OF_A_PART = 1 << 20, 1 << 18
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_NOTHING, _NO_NOISE = np.empty(0), np.ones(1)


def _load() -> tuple[Any, int | None]:
    asked = os.environ.get("CONFORMAL_KERNEL") or _LEVELS[-1]
    if asked not in ("numpy", *_LEVELS):
        raise ValueError(f"CONFORMAL_KERNEL is {asked!r}. Set it to numpy, {', '.join(_LEVELS)}.")
    try:
        native = importlib.import_module("conformal._kernels._native")
    except ImportError:
        return None, None
    return native, None if asked == "numpy" else min(_LEVELS.index(asked), native.best_level())


_native, level = _load()


def kernel_in_use() -> Kernel:
    """Say what computes the common scores, softmax and trees on a CPU. All give the same bits.

    The environment variable `CONFORMAL_KERNEL`, read on import, can ask for a slower one.

    Returns:
        "avx512", "avx2" or "portable" for the compiled kernel, and "numpy" without it.
    """
    return "numpy" if level is None else _LEVELS[level]


class Rows(NamedTuple):
    """Class outputs, unchecked, and how to prepare them.

    Attributes:
        values: (n, K) probabilities or logits.
        u: The noise, of each row or of all. It is not used if there is a key.
        key: To draw each row's noise from its hash.
        temperature: 0 for probabilities.
    """

    values: Array
    u: Array = _NO_NOISE
    key: int | None = None
    temperature: float = 0.0


def takes(values: Array) -> bool:
    return (
        level is not None
        and isinstance(values, np.ndarray)
        and values.ndim == 2
        and values.dtype in _FLOATS
        and 0 < values.shape[1] <= _MOST_CLASSES
        and (flags := values.flags).c_contiguous
        and flags.aligned
    )


def scores(formula: bytes | None, rows: Rows, labels: Array) -> Array | None:
    if formula is None or not takes(rows.values) or not isinstance(labels, np.ndarray):
        return None
    labels = np.require(labels, np.int64, ["C", "A"])
    return _run(_SCORES, formula, rows, labels, np.empty(len(rows.values)))


def sets(formula: bytes | None, rows: Rows, thresholds: Array) -> Array | None:
    """`thresholds` has one entry, or one for each row."""
    if formula is None or not takes(rows.values):
        return None
    thresholds = np.ascontiguousarray(thresholds, float)
    return _run(_SETS, formula, rows, thresholds, np.empty(rows.values.shape, bool))


def softmax(logits: Array, temperature: float) -> Array | None:
    if not takes(logits):
        return None
    rows = Rows(logits, temperature=temperature)
    return _run(_SOFTMAX, LAC, rows, _NOTHING, np.empty(logits.shape))


def absolute_errors(y_pred: Array, y_true: Array) -> Array | None:
    if not (_are_points(y_pred) and _are_points(y_true)):
        return None
    errors = np.empty(len(y_pred))

    def run_part(own: slice) -> bool:
        return bool(_native.errors(y_pred[own], y_true[own], errors[own]))

    return errors if _in_parts(run_part, len(y_pred), _POINTS_OF_A_PART) else None


def ends(y_pred: Array, reach: float) -> list[Array] | None:
    if not _are_points(y_pred):
        return None
    lower, upper = np.empty(len(y_pred)), np.empty(len(y_pred))

    def run_part(own: slice) -> bool:
        return bool(_native.ends(y_pred[own], lower[own], upper[own], reach))

    return [lower, upper] if _in_parts(run_part, len(y_pred), _POINTS_OF_A_PART) else None


def leaves(trees: list[Array], X: Array) -> Array | None:
    """`trees` are the arrays of trees.py, with the roots last. Threads share out the trees."""
    if level is None:
        return None
    *nodes, roots = trees
    found = np.empty((len(roots), len(X)), np.int32)
    step = _POINTS_OF_A_PART // 8 // (len(X) + 1) + 1

    def run_part(own: slice) -> bool:
        return bool(_native.leaves(*nodes, roots[own], X, found[own], X.shape[1]))

    return found if _in_parts(run_part, len(roots), step) else None


def _are_points(values: Array) -> bool:
    is_column = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype == float
    return is_column and takes(values[:, None])


def _in_parts(work: Callable[[slice], bool], n: int, step: int) -> bool:
    """Say whether the work succeeds on every slice. A single one needs no threads."""
    if n <= step:
        return work(slice(None))
    return all_in_threads(lambda part: work(slice(part * step, (part + 1) * step)), -(-n // step))


def _run(kind: int, formula: bytes, rows: Rows, targets: Array, out: Array) -> Array | None:
    values, u, key, temperature = rows
    n_rows, n_classes = values.shape
    settings = level, kind, n_classes, values.itemsize == 8, temperature, key or 0, formula
    arrays = values, np.ascontiguousarray(u, float) if key is None else _NOTHING, targets, out
    if (step := _ENTRIES_OF_A_PART // n_classes + 1) >= n_rows:
        return out if _native.run(*settings, *arrays) else None

    def run_part(own: slice) -> bool:
        return bool(_native.run(*settings, *(a[own] if len(a) == n_rows else a for a in arrays)))

    return out if _in_parts(run_part, n_rows, step) else None
