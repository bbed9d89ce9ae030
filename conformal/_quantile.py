"""The conformal quantile of any scores."""

from typing import Any

from conformal._arrays import isnan
from conformal._backends import NUMPY, backend_of, under_any_settings
from conformal._inputs.checks import InputRule, enforce
from conformal._inputs.containers import as_numbers
from conformal._options import read_level
from conformal._stats.ranks import Target
from conformal._stats.search import column_thresholds
from conformal._typing import ArrayLike

_NAN_SCORES = InputRule(isnan, "NaN or missing values", "Mend or remove them.")


@under_any_settings
def conformal_quantile(scores: ArrayLike, alpha: float) -> float | Any:
    """Return the k-th smallest of n scores, where k = ceil((n + 1)(1 - alpha)).

    The rank is computed in rational arithmetic, and nothing is interpolated. If k > n the
    result is infinite, with a warning. Under `jax.jit` alpha is static, and a NaN score gives NaN.

    Args:
        scores: Shape (n,), or (n, d) for a threshold in each column.
        alpha: The share of new scores that may exceed the result.

    Returns:
        A float, or an array of d. JAX scores give a JAX array.

    >>> conformal_quantile([4, 1, 3, 2, 9, 8, 7, 6, 5], alpha=0.2)
    8.0
    """
    target = Target(read_level(alpha))
    numbers = as_numbers(scores, "scores")
    values = numbers.values
    if values.ndim not in (1, 2) or not len(values):
        raise ValueError(f"scores has shape {values.shape}. Pass (n,) or (n, d), with n > 0.")
    enforce([_NAN_SCORES], values, "scores")
    backend = backend_of(values)
    xp = backend.xp
    k = target.rank(len(values))
    target.warn_if_too_few(len(values))
    if backend.is_numpy:
        quantile = column_thresholds(values, k)
    else:
        values = backend.gathered(values)
        padded = xp.concat([xp.sort(values, axis=0), xp.full_like(values[:1], xp.inf, dtype=float)])
        quantile = xp.where(xp.isnan(values).any(axis=0), xp.nan, padded[k - 1]).ravel()
    quantile = quantile[0] if len(quantile) == 1 else quantile
    if numbers.origin is not NUMPY:
        return numbers.origin.asarray(quantile)
    return quantile if quantile.ndim else float(quantile)
