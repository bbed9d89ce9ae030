"""Warns where the precision of the inputs shows in the results."""

from collections.abc import Callable

import numpy as np

from conformal._arrays import sample_rows
from conformal._errors import warn
from conformal._inputs.batch import Batch, Block
from conformal._inputs.schema import Schema
from conformal._kernels.rounding import EPSILON, coarsest
from conformal._tasks.thresholds import Thresholds
from conformal._typing import Array

_ROWS_TO_MEASURE = 64


def warn_if_inflated(
    schema: Schema, batch: Batch, thresholds: Thresholds, sizes: Callable[[Block, Array], Array]
) -> None:
    """Warn if the allowance for another precision makes the results much larger."""
    if batch.rounding is None or not schema.precisions - {batch.precision}:
        return
    is_half = EPSILON[coarsest(batch.precision, *schema.precisions)] > EPSILON["float32"]
    found = f"y_pred is {batch.precision}, and fit saw {' and '.join(sorted(schema.precisions))}"
    advice = "Calibrate and predict in one precision."
    if batch.traced and is_half:
        warn(f"{found}. The allowance for that can make results far larger. {advice}")
    # With float32 it is rare, and too dear to measure for every small request.
    if batch.traced or batch.n_rows < (1 if is_half else _ROWS_TO_MEASURE):
        return
    with np.errstate(all="ignore"):
        block = batch.block(sample_rows(batch.n_rows, _ROWS_TO_MEASURE))
        threshold = thresholds.of(block)
        wide, exact = (sizes(each, threshold) for each in (block, block._replace(rounding=None)))
    finite = np.isfinite(exact)
    if finite.any() and wide[finite].mean() > 1.5 * exact[finite].mean() > 0:
        warn(
            f"{found}. The allowance for that raises the mean size of the results from "
            f"{exact[finite].mean():.3g} to {wide[finite].mean():.3g}, on a sample. {advice}"
        )


def warn_if_too_coarse(schema: Schema, precision: str | None = None) -> None:
    """Warn if rounding the targets is a visible part of the model's error."""
    precision = precision or coarsest(
        schema.target_precision, schema.backend_precision or "float64", *schema.precisions
    )
    if schema.target_mass * EPSILON[precision] > 0.01 * schema.error_mass:
        finer = "" if precision == "float64" else ", or use float64 (in JAX, jax_enable_x64)"
        warn(
            f"The targets are too large, next to the model's errors, for {precision}, so its "
            f"rounding will show in the intervals. Centre the targets{finer}."
        )


def warn_if_noise_moves(schema: Schema, batch: Batch, logits: bool) -> None:
    """Identical rows share their noise, so other bits move a whole tie at once."""
    at_fit = coarsest("float32", *schema.precisions)
    lost_column = batch.values.ndim == 1 and schema.row_shape == (2,)
    if EPSILON[batch.precision] > EPSILON[at_fit] or (
        lost_column and (logits or batch.precision != "float64")
    ):
        warn(
            "The model repeats its outputs, and y_pred has a lower precision or fewer columns "
            "than at fit. The repeated rows then all get other noise, which can lose coverage. "
            "Pass y_pred as at fit, or calibrate with ids."
        )
