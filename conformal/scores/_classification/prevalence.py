"""The score for long tails of rare classes."""

from typing import Any, Self, final

import numpy as np
from pydantic import field_validator

from conformal._arrays import namespace, widest
from conformal._backends import backend_of
from conformal._inputs.by_class import ByClass, in_class_order, read_by_class
from conformal._kernels.rounding import Rounding
from conformal._typing import Array, Widener
from conformal.scores._classification.probability import UnitScaleScore
from conformal.scores._registry import built_in


@built_in("pas")
@final
class PAS(UnitScaleScore):
    """-p / prior: the prevalence-adjusted softmax of Ding, Fermanian and Salmon (2025).

    Attributes:
        prior: Each class's share, or count, in the model's training data: in the order of the
            columns, or as a dict or pandas Series by label. Without it, all classes are alike.

    >>> PAS(prior=[0.75, 0.25])([[0.75, 0.25], [0.5, 0.5]], [0, 1])
    array([-1., -2.])
    """

    prior: ByClass | None = None

    @field_validator("prior", mode="before")
    @classmethod
    def _read_prior(cls, value: Any) -> ByClass | None:
        prior = None if value is None else read_by_class(value, "prior")
        if 0 in (prior.values() if isinstance(prior, dict) else prior or ()):
            raise ValueError("prior has a zero. Count at least one row for each class.")
        return prior

    def score_all(self, y_pred: Array, u: Array) -> Array:
        return widest(y_pred) * backend_of(y_pred).asarray(-1 / _shares(self.prior, y_pred), float)

    def threshold_widener(self, rounding: Rounding, y_pred: Array, u: Array) -> Widener:
        least = float(_shares(self.prior, y_pred).min())

        def widen(threshold: Array) -> Array:
            xp = namespace(threshold)
            size = xp.clip(abs(threshold), 1e-30, 1 / least)
            # The error of a logit grows with it, and so as the log of the probability.
            relative = rounding.inputs * (1 - xp.log(size) - np.log(least)) + rounding.arithmetic
            return threshold + size * relative + rounding.underflow / least

        return widen

    def with_class_order(self, classes: tuple[Any, ...]) -> Self:
        counts = np.ones(len(classes))
        if self.prior is not None:
            counts = in_class_order(self.prior, classes, "prior")
        return type(self)(prior=tuple((counts / counts.sum()).tolist()))


def _shares(prior: ByClass | None, y_pred: Array) -> Array:
    counts = np.ones(y_pred.shape[1]) if prior is None else np.array(prior)
    return counts / counts.sum()
