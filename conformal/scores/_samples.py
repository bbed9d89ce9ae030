"""Made-up model outputs of each kind, on which `check_score` tries a score."""

from collections.abc import Iterator

import numpy as np

from conformal._typing import Array
from conformal.scores._base import ClassificationScore, Score

_ROWS = 150
# Kernels change their method with the number of classes.
_CLASSES = (2, 7, 80)


def samples(score: Score) -> Iterator[tuple[Array, Array]]:
    """Yield (y_pred, y_true), with smooth values and with many ties."""
    rng = np.random.default_rng(0)
    for tied in False, True:
        if isinstance(score, ClassificationScore):
            columns = score.labels_of_columns()
            for n_classes in _CLASSES if columns is None else [len(columns)]:
                y_pred, y_true = _classes(score.input, n_classes, tied, rng)
                yield y_pred, y_true if columns is None else np.array(columns, object)[y_true]
        else:
            y_pred, y_true = _values(score.input, rng)
            yield (y_pred.round(1), y_true.round(1)) if tied else (y_pred, y_true)


def _classes(
    kind: str, n_classes: int, tied: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    odds = np.exp(2 * rng.normal(size=(_ROWS, n_classes)))
    p = odds / odds.sum(axis=1, keepdims=True)
    labels = rng.multinomial(1, p).argmax(axis=1)
    if kind == "logits":
        # Large, and not exact in any precision. Where they are not tied, a class is masked.
        logits = 100.1 + (np.log(odds).round() if tied else np.log(odds))
        logits[np.arange(0, _ROWS, 5), (labels[::5] + 1) % n_classes] += 0 if tied else -np.inf
        return logits, labels
    p = rng.multinomial(10, p) / 10 if tied else p  # as from ten trees, with exact zeros
    return 1 - p if kind == "distances" else p, labels


def _values(kind: str, rng: np.random.Generator) -> tuple[Array, Array]:
    """All are positive, and a pair reads both as (low, high) and as (mean, spread)."""
    centre = rng.uniform(5, 9, _ROWS)
    if kind == "box":
        boxes = np.c_[centre, centre[::-1], centre + rng.uniform(3, 6, _ROWS), centre[::-1] + 4]
        return boxes, boxes + rng.normal(0, 0.3, boxes.shape)
    y_true = centre + rng.normal(0, 0.6, _ROWS)
    if kind == "pair":
        return np.c_[centre - rng.uniform(0.3, 1, _ROWS), centre + 0.5], y_true
    return centre, y_true
