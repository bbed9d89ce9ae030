"""The scores as plain functions. Each checks its inputs, and is accepted as `score=`."""

from conformal._backends import under_any_settings
from conformal._tasks.spec import ScoreSpec, score_rows
from conformal._typing import ArrayLike, FloatArray
from conformal.scores._base import ClassificationScore
from conformal.scores._classification import RAPS, LVQMargin
from conformal.scores._registry import stands_for
from conformal.scores._regression import (
    CQR,
    AbsoluteDifference,
    Difference,
    ScaledAD,
    ScaledBoxDifference,
)


@stands_for(AbsoluteDifference)
def absolute_difference(y_pred: ArrayLike, y_true: ArrayLike) -> FloatArray:
    """Score by |y_true - y_pred|.

    Args:
        y_pred: Point predictions, of shape (n,) or (n, d).
        y_true: The true values, in the same shape.

    Returns:
        The scores, in that shape.

    >>> absolute_difference([1.0, 5.0], [2.0, 3.0])
    array([1., 2.])
    """
    return AbsoluteDifference()(y_pred, y_true)


@stands_for(Difference)
def difference(y_pred: ArrayLike, y_true: ArrayLike) -> FloatArray:
    """Score by y_pred - y_true.

    Args:
        y_pred: Point predictions, of shape (n,) or (n, d).
        y_true: The true values, in the same shape.

    Returns:
        The scores, in that shape.

    >>> difference([1.0, 5.0], [2.0, 3.0])
    array([-1.,  2.])
    """
    return Difference()(y_pred, y_true)


@stands_for(CQR)
def cqr_score(Y_pred: ArrayLike, y_true: ArrayLike) -> FloatArray:
    """Score by max(low - y, y - high), which is negative inside the pair.

    Args:
        Y_pred: (n, 2) low and high quantiles.
        y_true: The (n,) true values.

    Returns:
        The (n,) scores.

    >>> cqr_score([[0.0, 4.0], [0.0, 4.0]], [1.0, 6.0])
    array([-1.,  2.])
    """
    return CQR()(Y_pred, y_true)


@stands_for(ScaledAD)
def scaled_ad(Y_pred: ArrayLike, y_true: ArrayLike, eps: float = 1e-12) -> FloatArray:
    """Score by |y - mean| / (max(spread, 0) + eps).

    Args:
        Y_pred: (n, 2) means and spreads.
        y_true: The (n,) true values.
        eps: Keeps the divisor above zero.

    Returns:
        The (n,) scores.

    >>> scaled_ad([[10.0, 2.0]], [13.0])
    array([1.5])
    """
    return ScaledAD(eps=eps)(Y_pred, y_true)


@stands_for(ScaledBoxDifference)
def scaled_bbox_difference(Y_pred: ArrayLike, Y_true: ArrayLike) -> FloatArray:
    """Score by (pred - true) / (w, h, w, h) of the predicted box.

    Args:
        Y_pred: (n, 4) predicted boxes (x1, y1, x2, y2).
        Y_true: The true boxes, likewise.

    Returns:
        (n, 4) scores, one for each side.

    >>> scaled_bbox_difference([[0, 0, 10, 20]], [[1, 2, 8, 30]])
    array([[-0.1, -0.1,  0.2, -0.5]])
    """
    return ScaledBoxDifference()(Y_pred, Y_true)


def raps_score_builder(
    lambd: float = 0, k_reg: float = 1, rand: bool = True
) -> ClassificationScore:
    """Build a RAPS score. The defaults give plain APS, unlike those of the name "raps".

    Args:
        lambd: The penalty for each rank beyond `k_reg`.
        k_reg: The last rank without a penalty.
        rand: Whether u is noise, a hash of the row. If not, it is 1.

    Returns:
        A score object, callable as `(y_pred, y_true)`.
    """
    return RAPS(lambd=lambd, k_reg=k_reg, rand=rand)


@stands_for(raps_score_builder)
def raps_score(
    Y_pred: ArrayLike, y_true: ArrayLike, lambd: float = 0, k_reg: float = 1, rand: bool = True
) -> FloatArray:
    """Score by mass + u p + lambd max(rank - k_reg, 0). The defaults give plain APS.

    `mass` is the probability of the classes strictly more probable than the true one, and `rank`
    is one plus their number.

    Args:
        Y_pred: (n, K) probabilities.
        y_true: The column of each true class.
        lambd: The penalty for each rank beyond `k_reg`.
        k_reg: The last rank without a penalty.
        rand: Whether u is noise, a hash of the row. If not, it is 1.

    Returns:
        The (n,) scores.

    >>> raps_score([[0.5, 0.375, 0.125]], [1], rand=False)
    array([0.875])
    """
    return raps_score_builder(lambd, k_reg, rand)(Y_pred, y_true)


@stands_for(LVQMargin)
def lvq_margin(
    distances: ArrayLike, y_true: ArrayLike, prototype_labels: ArrayLike | None = None
) -> FloatArray:
    """Score by (d_y - d_other) / (d_y + d_other).

    d_y is the distance to the nearest prototype of the true class, and d_other to the nearest of
    any other.

    Args:
        distances: (n, P) distances to the prototypes.
        y_true: The true labels.
        prototype_labels: The class of each prototype. Without it, each column is a class.

    Returns:
        The (n,) scores, in [-1, 1].

    >>> lvq_margin([[1.0, 3.0, 9.0]], ["b"], prototype_labels=["a", "b", "b"])
    array([0.5])
    """
    return score_rows(LVQMargin(prototype_labels=prototype_labels), distances, y_true, "distances")


@under_any_settings
def lvq_confidence(distances: ArrayLike, prototype_labels: ArrayLike | None = None) -> FloatArray:
    """Measure confidence by (d- - d+) / (d- + d+).

    d+ is the distance to the nearest prototype, and d- to the nearest of any other class.

    Args:
        distances: (n, P) distances to the prototypes.
        prototype_labels: The class of each prototype. Without it, each column is a class.

    Returns:
        The (n,) confidences, in [0, 1].

    >>> lvq_confidence([[1.0, 3.0, 9.0]], prototype_labels=["a", "b", "b"])
    array([0.5])
    """
    task, batch = ScoreSpec.of(LVQMargin(prototype_labels=prototype_labels)).learn_sets(distances)
    return batch.deliver(task.confidence(batch._replace(name="distances"))[0])
