"""Conformal training (Stutz et al., 2022): a loss that makes a model's sets smaller.

These functions are smooth stand-ins, and guarantee nothing. After training, fit a `Calibrator` on
rows that the model has not seen. Tensors give tensors, and anything else gives JAX arrays.
"""

import math

from pydantic import NonNegativeFloat, PositiveFloat

from conformal._arrays import isnan, positive_part
from conformal._backends import NUMPY, Backend, backend_named, backend_of, under_any_settings
from conformal._inputs.containers import Numbers, as_column, as_numbers
from conformal._kernels.rounding import precision_of
from conformal._options import Level, Options
from conformal._stats.ranks import Target
from conformal._tasks.spec import ScoreSpec
from conformal._typing import Array, ArrayLike
from conformal.scores._names import ScoreLike
from conformal.scores._registry import resolve_score

__all__ = ["size_loss", "soft_quantile"]

_BISECTIONS = 60


class _Relaxation(Options):
    alpha: Level
    smoothness: PositiveFloat
    target_size: NonNegativeFloat = 0


@under_any_settings
def soft_quantile(scores: ArrayLike, alpha: float, *, smoothness: float = 0.1) -> Array:
    """Smooth `conformal_quantile`, which this approaches as `smoothness` shrinks.

    It is the q for which the sum of sigmoid((q - score) / smoothness) is k - 1/2, with k the
    conformal rank. Its gradient is spread over the scores near q, and sums to one.

    Args:
        scores: Shape (n,).
        alpha: The miscoverage level. Static under `jit`.
        smoothness: The width of the sigmoid, in units of the score. Static too.

    Returns:
        The quantile, a scalar.

    >>> round(float(soft_quantile([4.0, 1.0, 3.0, 2.0], alpha=0.4, smoothness=0.01)), 3)
    3.0
    """
    target = Target(_Relaxation(alpha=alpha, smoothness=smoothness).alpha, counted="scores")
    backend = _backend_for(scores)
    column = as_column(as_numbers(_attached(scores), "scores").values, "scores")
    values = backend.asarray(backend_of(column).gathered(column), float)
    k = target.rank(len(values))
    if k > len(values):
        raise ValueError(target.too_few(f"the batch has {len(values)}", "Use larger batches."))
    xp, fixed = backend.xp, backend.without_gradient(values)

    def halve(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        enough = _sigmoid(backend, (middle - fixed) / smoothness).sum() >= k - 0.5
        return xp.where(enough, low, middle), xp.where(enough, middle, high)

    margin = smoothness * math.log(4 * len(values))
    root, _ = backend.iterate(halve, (fixed.min() - margin, fixed.max() + margin), _BISECTIONS)
    # By the implicit function theorem, each score's share of the gradient is its sigmoid's slope.
    gap = (root - fixed) / smoothness
    log_slopes = backend.log_sigmoid(gap) + backend.log_sigmoid(-gap)
    slopes = xp.exp(log_slopes - log_slopes.max())
    return root + (slopes / slopes.sum() * (values - fixed)).sum()


@under_any_settings
def size_loss(
    y_pred: ArrayLike,
    y_true: ArrayLike,
    score: ScoreLike = "lac",
    alpha: float = 0.1,
    *,
    classes: ArrayLike | None = None,
    logits: bool = False,
    smoothness: float = 0.1,
    target_size: float = 1.0,
) -> Array:
    """Measure the size of the sets, differentiably in `y_pred`.

    The first half of the batch sets a `soft_quantile` q. In the second half a label then counts
    as sigmoid((q - score) / smoothness) of a member. Shuffle the rows before batching. A traced
    row that fails the input checks makes the loss NaN.

    Args:
        y_pred: A batch of the model's outputs, in the form that the score takes.
        y_true: Their labels.
        score: A classification score that is written with the operations of the arrays' own
            library. The built-in ones suit both.
        alpha: The miscoverage level to train for.
        classes: The label of each column.
        logits: Apply softmax first.
        smoothness: The width of both sigmoids, in units of the score.
        target_size: Sets up to this size cost nothing.

    Returns:
        The mean soft set size above `target_size`, a scalar.
    """
    _Relaxation(alpha=alpha, smoothness=smoothness, target_size=target_size)
    spec = ScoreSpec.of(resolve_score(score), classes, logits=logits)
    spec.require_sets("size_loss")
    if not spec.score.score_tags.differentiable:
        raise ValueError(f'{spec.score!r} has no gradient to train with. Use "lac" or "aps".')
    task, batch = spec.learn_sets(_attached(y_pred), y_true)
    gathered, half = batch.backend.gathered, batch.n_rows // 2
    batch = batch._replace(values=gathered(batch.values), y_true=gathered(batch.y_true))
    own_scores = task.score_truth(batch)
    threshold = soft_quantile(own_scores[:half], alpha, smoothness=smoothness)
    scores = task.score_all(batch.block(slice(half, None)))
    backend = _backend_for(y_pred)
    sizes = _sigmoid(backend, (threshold - scores) / smoothness).sum(axis=1)
    loss = positive_part(sizes - target_size).mean()
    return loss * backend.xp.where(isnan(own_scores).any(), math.nan, 1)


def _backend_for(values: ArrayLike) -> Backend:
    backend = backend_of(values)
    return backend_named("jax") if backend is NUMPY else backend


def _attached(values: ArrayLike) -> ArrayLike:
    """A tensor would otherwise be read through NumPy, and lose its gradient."""
    backend = backend_of(values)
    if backend is NUMPY or backend.gets_results(values):
        return values
    return Numbers(values, precision_of(values), None, backend)


def _sigmoid(backend: Backend, values: Array) -> Array:
    return backend.xp.exp(backend.log_sigmoid(values))
