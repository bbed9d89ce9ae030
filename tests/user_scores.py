"""Scores written as users would write them, one of each kind."""

import numpy as np

from conformal import ClassificationScore, register_score
from conformal.scores import Band, BandScore, RankedScore


@register_score("user_log_loss", task="classification")
def log_loss(y_pred, y_true, *, floor: float = 1e-12):
    return -np.log(y_pred[np.arange(len(y_true)), y_true] + floor)


@register_score("user_jittered")
class Jittered(ClassificationScore):
    input = "probabilities"
    size: float = 0.05

    @property
    def randomized(self):
        return True

    def score(self, y_pred, y_true, u):
        return self.size * u - y_pred[np.arange(len(y_true)), y_true]


@register_score("user_log_ratio", task="regression", input="points")
def log_ratio(y_pred, y_true):
    return np.abs(np.log(y_true / y_pred))


@register_score(
    "user_squared",
    task="regression",
    input="points",
    interval=lambda y_pred, q: (y_pred - q**0.5, y_pred + q**0.5),
)
def squared(y_pred, y_true):
    return (y_true - y_pred) ** 2


@register_score("user_band", task="regression", input="pair")
def band(y_pred, y_true):
    return np.maximum(y_pred[:, 0] - y_true, y_true - y_pred[:, 1])


@register_score("user_box", task="regression", input="box")
def box(y_pred, y_true):
    return y_pred - y_true


@register_score("user_aps")
class PenalisedAPS(RankedScore):
    @property
    def randomized(self):
        return True

    def score_standing(self, standing, u):
        return 100 * (standing.mass + u * standing.p) + standing.rank


@register_score("user_root_scaled")
class RootScaled(BandScore):
    def predicted_band(self, y_pred):
        return Band(y_pred, y_pred, abs(y_pred) ** 0.5)
