"""What a task asks of a score. The classes in `conformal.scores` document and supply these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypeAlias

from conformal._inputs.checks import InputRule
from conformal._inputs.schema import InputKind
from conformal._kernels.rounding import Rounding
from conformal._typing import Array

# Raises thresholds by the most that rounding can move the scores of a block's rows.
Widener: TypeAlias = Callable[[Array], Array]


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


class ScoreHooks(Protocol):
    input: ClassVar[InputKind]
    score_tags: ClassVar[ScoreTags]

    @property
    def randomized(self) -> bool: ...
    def score(self, y_pred: Array, y_true: Array, u: Array) -> Array: ...
    def input_rules(self) -> Sequence[InputRule]: ...
    def __iter__(self) -> Iterator[tuple[str, Any]]: ...


class SetHooks(ScoreHooks, Protocol):
    def score_all(self, y_pred: Array, u: Array) -> Array: ...
    def select_labels(self, y_pred: Array, threshold: Array, u: Array) -> Array | None: ...
    def best_column(self, y_pred: Array, u: Array) -> Array: ...
    def winner_confidence(self, y_pred: Array, lowest_score: Array) -> Array: ...
    def threshold_widener(self, rounding: Rounding, y_pred: Array, u: Array) -> Widener: ...
    def labels_of_columns(self) -> tuple[Any, ...] | None: ...
    def with_class_order(self, classes: tuple[Any, ...]) -> Self: ...
    def __conformal_formula__(self) -> bytes | None: ...


class IntervalHooks(ScoreHooks, Protocol):
    @property
    def has_separate_tails(self) -> bool: ...
    def interval(self, y_pred: Array, threshold: Array, u: Array) -> tuple[Array, Array] | None: ...
    def score_tails(self, y_pred: Array, y_true: Array, u: Array) -> tuple[Array, Array] | None: ...
    def tail_end(self, y_pred: Array, threshold: Array, u: Array, sign: int) -> Array | None: ...
