"""Each function draws n rows of one kind of data, as the keyword arguments of a `fit`."""

import numpy as np
import pandas as pd

from problems import problem

BOX = np.array([0, 0, 100, 100.0])


def of_score(name, **per_row):
    def draw(rng, n):
        rows = dict(zip(["y_pred", "y_true"], problem(name, rng, n), strict=True))
        return rows | {key: make(rng, n) for key, make in per_row.items()}

    return draw


classes, points, quantiles = of_score("lac"), of_score("difference"), of_score("cqr")


def two_groups(rng, n):
    return np.array(["day", "night"])[np.arange(n) % 2]


def flags(rng, n):
    return (rng.random((n, 2)) < 0.5).astype(float)


def three_folds(rng, n):
    return np.arange(n) % 3


def outputs(rng, n):
    y_pred = rng.normal(size=(n, 2))
    return {"y_pred": y_pred, "y_true": y_pred + rng.normal(size=(n, 2)) * [1, 10]}


def binary(rng, n):
    chance = rng.random(n)
    return {"y_pred": chance, "y_true": rng.random(n) < chance}


def labels(rng, n):
    chances = rng.random((n, 4))
    return {"y_pred": chances, "y_true": rng.random((n, 4)) < chances}


def lists(rng, n):
    """Stated confidences, which tie."""
    scores, lengths = rng.integers(1, 11, (n, 9)) / 10, rng.integers(5, 10, n)
    tables = {"scores": scores, "is_true": rng.random((n, 9)) < 0.95 * scores}
    return {
        name: [row[:length] for row, length in zip(table, lengths, strict=True)]
        for name, table in tables.items()
    }


def unshifted(rng, n):
    return classes(rng, n) | {"unlabelled": classes(rng, n)["y_pred"]}


def censored(rng, n):
    mean = rng.uniform(1, 9, n)
    event, end = rng.exponential(mean), rng.uniform(0, 8, n)
    return {"y_pred": mean, "time": np.minimum(event, end), "observed": event <= end}


def normal_scores(rng, n):
    return {"scores": rng.normal(size=n)}


def values(rng, n):
    return {"y_pred": rng.normal(size=n)}


def images(rng, n):
    found, scores = BOX + rng.normal(0, 3, (n, 1, 4)), rng.random((n, 1))
    return {
        "detections": [
            {"boxes": boxes, "labels": [0], "scores": own}
            for boxes, own in zip(found, scores, strict=True)
        ],
        "truths": [{"boxes": BOX[None], "labels": [0]}] * n,
    }


def backtest(rng, n):
    """Series of four windows of three steps."""
    series, time = np.divmod(np.arange(n // 12 * 12), 12)
    forecast = 10.0 * (series + 1)
    columns = {"unique_id": series, "cutoff": time // 3 * 3, "ds": time + 1, "forecast": forecast}
    return {"backtest": pd.DataFrame(columns | {"y": forecast * rng.normal(1, 0.1, len(time))})}
