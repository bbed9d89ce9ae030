"""Data for any registered score, chosen by what the score says that it takes."""

from pathlib import Path

import numpy as np

import user_scores  # noqa: F401
from conformal import Boxes, Intervals, get_score, list_scores

ALL = list_scores()
CLASSIFICATION = list_scores("classification")
REGRESSION = list_scores("regression")
BUILT_IN = [name for name in ALL if not name.startswith("user_")]


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def draw_labels(rng, probs):
    below = np.cumsum(probs, axis=1) < rng.random((len(probs), 1))
    return np.minimum(below.sum(axis=1), probs.shape[1] - 1)


def problem(name, rng, n, *, classes=5, tied=False):
    """Return (y_pred, y_true). With `tied`, values lie on a decimal grid, so that scores tie."""
    kind = get_score(name).input
    if name in CLASSIFICATION:
        probs = softmax(2 * rng.normal(size=(n, classes)))
        labels = draw_labels(rng, probs)
        if tied:
            probs = rng.multinomial(10, probs) / 10
        return (1 - probs if kind == "distances" else probs), labels

    def snap(values):
        return np.round(values, 1) if tied else values

    centre, spread = rng.uniform(5, 9, n), rng.uniform(0.3, 0.8, n)
    if kind == "box":
        boxes = np.c_[centre, centre[::-1], centre + 9 * spread, centre[::-1] + 6]
        return snap(boxes), snap(boxes + rng.normal(0.1, 0.3, (n, 4)))
    y = snap(centre + spread * rng.normal(size=n))
    if kind != "pair":
        return snap(centre), y
    if name in ("scaled_ad", "scaled_difference"):
        return snap(np.c_[centre, spread]), y
    return snap(np.c_[centre - 2 * spread, centre + 2 * spread]), y


def arrays(result):
    """Return all that a result says about its rows, as one array."""
    if isinstance(result, Boxes):
        return np.c_[result.outer, result.inner]
    if isinstance(result, Intervals):
        return np.c_[result.lower, result.upper]
    return np.asarray(result.mask)


def assert_same(first, second):
    np.testing.assert_array_equal(arrays(first), arrays(second))


def documented_table(heading):
    """Return the cells of the table under a heading of the guide to choosing."""
    (page,) = (Path(__file__).parents[1] / "docs").rglob("choosing.md")
    section = page.read_text("utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]
