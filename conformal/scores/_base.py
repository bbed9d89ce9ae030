"""What a score is. Subclass `ClassificationScore` or `RegressionScore`, and write `score`."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from conformal._arrays import namespace, widest
from conformal._backends import backend_of
from conformal._inputs.checks import InputRule
from conformal._inputs.schema import InputKind
from conformal._kernels.rounding import Rounding
from conformal._options import Options
from conformal._tasks.spec import score_rows
from conformal._typing import Array, ArrayLike, FloatArray


@dataclass(frozen=True, kw_only=True)
class ScoreTags:
    """What a score can do. Assign it to the class's `score_tags`.

    Attributes:
        verified: `fit` does not try the score on sample rows, and `predict` does not look for NaN.
            Set it only if your tests run `check_score`.
        ranks_confidence: A row's lowest score falls as the model grows surer, as `Rejector` needs.
        is_margin: The runner-up's score is minus the winner's, as `to_rejector` needs.
        differentiable: `conformal.training` can train with it.
        grid: The values that `tune` tries for each option.
    """

    verified: bool = False
    ranks_confidence: bool = True
    is_margin: bool = False
    differentiable: bool = True
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)


class Score(Options):
    """Says how strange a label is for a prediction. Its fields are its validated options.

    Attributes:
        input: What `y_pred` holds, which selects the input checks.
        score_tags: What the score can do.
    """

    input: ClassVar[InputKind] = "raw"
    score_tags: ClassVar[ScoreTags] = ScoreTags()

    @property
    def randomized(self) -> bool:
        """Whether the score uses its noise `u`. If not, `u` is 1."""
        return False

    @abstractmethod
    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array:
        """Say how strange each row's label is.

        Args:
            y_pred: A block of checked, read-only rows.
            y_true: Column indices for classification, and floats for regression.
            u: Each row's noise in [0, 1), of shape (n,), if `randomized`.

        Returns:
            One score for each entry of `y_true`. Larger is stranger.
        """

    def input_rules(self) -> Sequence[InputRule]:
        """Add checks of `y_pred` that only this score needs.

        Returns:
            The faults to look for in every call; none by default.
        """
        return ()

    def __call__(self, y_pred: ArrayLike, y_true: ArrayLike) -> FloatArray:
        """Check the inputs as a calibrator would, and return each row's score."""
        return score_rows(self, y_pred, y_true)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, theirs) if isinstance(value, np.ndarray) else value == theirs
            for (_, value), (_, theirs) in zip(self, other, strict=True)
        )

    def __hash__(self) -> int:
        return hash(type(self))  # an option may be a list or an array


class ClassificationScore(Score):
    """A score for class labels. Its set holds the labels that score at or below the threshold.

    Only `score` must be written. The other methods are there to be overridden, most for speed.
    """

    def score_all(self, y_pred: Array, u: Array) -> Array:
        """Score every label. By default this calls `score` once for each class.

        Args:
            y_pred: As for `score`.
            u: As for `score`.

        Returns:
            (n, K) scores, equal to those of `score` to the last bit.
        """
        return backend_of(y_pred).map_labels(lambda labels: self.score(y_pred, labels, u), y_pred)

    def select_labels(self, y_pred: Array, threshold: Array, u: Array) -> Array | None:
        """Find the sets without scoring every label.

        Args:
            y_pred: As for `score`.
            threshold: Shape (1, 1), or (n, 1) for one a row. It may be infinite.
            u: As for `score`.

        Returns:
            Exactly `score_all(y_pred, u) <= threshold`, or None to have that computed.
        """
        return None

    def best_column(self, y_pred: Array, u: Array) -> Array:
        """Choose the label that fills an empty set when `allow_empty` is false.

        Args:
            y_pred: As for `score`.
            u: As for `score`.

        Returns:
            For each row, the first column among those of lowest score.
        """
        return self.score_all(y_pred, u).argmin(axis=1)

    def winner_confidence(self, y_pred: Array, lowest_score: Array) -> Array:
        """Say how sure the model is, for a `Rejector`.

        Args:
            y_pred: As for `score`.
            lowest_score: That of each row's best label.

        Returns:
            Minus `lowest_score`, plus any constant that makes it easier to read.
        """
        return 0.0 - lowest_score

    def threshold_widener(
        self, rounding: Rounding, y_pred: Array, u: Array
    ) -> Callable[[Array], Array]:
        """Allow for rounding, when `fit` and `predict` differ in precision or use JAX.

        By default this measures how far the scores move, with five calls of `score_all`.

        Args:
            rounding: How large the errors can be.
            y_pred: As for `score`.
            u: As for `score`.

        Returns:
            A function that raises thresholds by the most that those errors move these rows' scores.
        """
        scores = self.score_all(y_pred, u)
        xp = namespace(scores)

        def largest(values: Array) -> Array:
            return xp.max(xp.where(xp.isfinite(values), xp.abs(values), 0), axis=1, keepdims=True)

        allowance = 2 * rounding.total * xp.clip(largest(scores), 1, None)
        # A score such as log(1 - p) magnifies the error of its input, so that is measured too: with
        # all inputs moved one way, and with the largest moved against the rest.
        against = xp.where(y_pred == xp.max(y_pred, axis=1, keepdims=True), 1, -1)
        moved = [
            sum(
                largest(
                    self.score_all(widest(y_pred) * (1 + way * signs * rounding.inputs), u) - scores
                )
                for way in (-1, +1)
            )
            for signs in (1, widest(against))
        ]
        allowance += xp.maximum(*moved)
        return lambda threshold: threshold + allowance

    def labels_of_columns(self) -> tuple[Any, ...] | None:
        """Declare that several columns of `y_pred` share a class, as prototypes do.

        Returns:
            The label of each column, or None if each is a class of its own.
        """
        return None

    def with_class_order(self, classes: tuple[Any, ...]) -> Self:
        """Learn the order of the classes. It matters with `labels_of_columns`, or options by class.

        Args:
            classes: The labels that the indices in `y_true`, and the columns of sets, stand for.

        Returns:
            The score to use with them.
        """
        return self

    def __conformal_formula__(self) -> bytes | None:
        """Return what lets the compiled kernel stand in for `score` and `select_labels`."""
        return None


class RegressionScore(Score):
    """A score for real values. Its interval holds the values at or below the threshold.

    Only `score` must be written. Without `interval` or `tail_end`, the ends are searched for.
    """

    def __conformal_is_absolute_error__(self) -> bool:
        """The compiled kernel knows |y - pred|."""
        return False

    @property
    def has_separate_tails(self) -> bool:
        """Whether each tail gets a threshold of its own, at half of alpha."""
        return self.input == "box"

    def interval(self, y_pred: Array, threshold: Array, u: Array) -> tuple[Array, Array] | None:
        """Give the ends by a formula. The library does the rounding.

        Args:
            y_pred: As for `score`.
            threshold: Finite, and broadcasts against `y_true`.
            u: As for `score`.

        Returns:
            The (low, high) values that score `threshold`, or None to have them searched for.
        """
        return None

    def score_tails(self, y_pred: Array, y_true: Array, u: Array) -> tuple[Array, Array] | None:
        """Score each tail by itself, for one-sided bounds and separate tails.

        Args:
            y_pred: As for `score`.
            y_true: As for `score`.
            u: As for `score`.

        Returns:
            A score that rises as the value falls, and one that rises with it; or None to have
            them derived from `score`. Override it together with `tail_end`.
        """
        return None

    def tail_end(self, y_pred: Array, threshold: Array, u: Array, sign: int) -> Array | None:
        """Invert one of `score_tails`, with no search. Tails that share a threshold use it too.

        Args:
            y_pred: As for `score`.
            threshold: Broadcasts against `y_true`. It may be infinite.
            u: As for `score`.
            sign: -1 for the lower tail, and +1 for the upper.

        Returns:
            The farthest value whose tail's score is at or below `threshold`, rounded outward; or
            None to have it searched for.
        """
        return None
