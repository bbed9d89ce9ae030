"""Calibrated probabilities, each with a lower and an upper value."""

from typing import Any, NoReturn

import numpy as np

from conformal._arrays import to_numpy
from conformal._inputs.labels import Labels
from conformal._results.base import Result
from conformal._typing import Array, ArrayLike, FloatArray, LabelArray


class Probabilities(Result):
    """What `VennAbers.predict` returns.

    The arrays are (rows,) for the second of two classes, if `y_pred` had one column, or (rows, K).

    Attributes:
        lower: The probability if the row turns out not to be of the class.
        upper: The same if it does. A wide gap says that few calibration rows were like this one.
        probability: One number from the two. A row of K adds up to one.
        classes: The label of each class.
    """

    __match_args__ = ("lower", "upper", "probability")
    _row_fields = __match_args__

    lower: FloatArray
    upper: FloatArray
    probability: FloatArray

    @property
    def classes(self) -> LabelArray:
        """The label of each class."""
        labels: LabelArray = self._labels.array
        return labels

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(to_numpy(self.probability), dtype, copy=copy)

    def __conformal_measures__(self) -> NoReturn:
        raise TypeError(
            "Probabilities have no coverage. Use VennAbers.evaluate or plots.reliability."
        )

    def __conformal_outcomes__(self, y_true: ArrayLike) -> tuple[Array, Array]:
        """Return the probabilities, and the column of each true class."""
        chances = to_numpy(self.probability)
        return chances, to_numpy(self._basis.layout.columns(y_true, self._labels, chances.shape))

    @property
    def _labels(self) -> Labels:
        assert self._basis.classes is not None
        return self._basis.classes

    def _columns(self) -> dict[Any, Array]:
        if self.lower.ndim == 1:
            return self._arrays()
        return {
            f"{name}_{label}": array[:, column]
            for name, array in self._arrays().items()
            for column, label in enumerate(self._labels.items)
        }

    def _describe(self, row: int) -> str:
        lower, upper, probability = (to_numpy(a[row]).ravel() for a in self._arrays().values())
        best = int(probability.argmax())
        label = self._labels.items[best if len(lower) > 1 else 1]
        return f"P({label!r}) = {probability[best]:.3g} [{lower[best]:.3g}, {upper[best]:.3g}]"
