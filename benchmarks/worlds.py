"""Awkward but exchangeable data. Each method of a world draws the arguments of a `fit`."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax

BOX = np.array([0, 0, 100, 100.0])


class World(NamedTuple):
    """Each field is one way of being awkward. The defaults are kind."""

    n_rows: int | None = 500  # None for the fewest that a calibrator allows
    has_ties: bool = False
    is_discrete: bool = False
    positives: float = 0.5
    n_classes: int = 5
    rare_class: float | None = None
    empty: float = 0.0
    tail_freedom: float = 30
    floor: float = 0.0

    def classes(self, rng, n):
        prior = np.ones(self.n_classes)
        prior[-1] = (self.rare_class or 1 / self.n_classes) * self.n_classes
        y = rng.choice(self.n_classes, n, p=prior / prior.sum())
        skill = np.sqrt(2 * np.log(self.n_classes))
        signal = rng.normal(size=(n, self.n_classes)) + skill * np.eye(self.n_classes)[y]
        overconfidence = 1 if self.tail_freedom > 5 else 8
        probs = softmax(overconfidence * (skill * signal + np.log(prior)), axis=1)
        if self.has_ties:  # the votes of a forest of ten trees
            probs = rng.multinomial(10, probs) / 10
        return {"y_pred": probs, "y_true": y}

    def candidates(self, rng, n):
        rows = self.classes(rng, n)
        return rows | {"y_true": np.where(rng.random(n) < self.floor, -1, rows["y_true"])}

    def points(self, rng, n):
        mean = rng.uniform(1, 9, n)
        y = mean + np.sqrt(mean) * rng.standard_t(self.tail_freedom, n)
        if self.is_discrete:
            y = rng.poisson(mean).astype(float)
        if self.has_ties:
            mean, y = mean.round(), y.round()
        is_empty = rng.random(n) < self.empty
        return {"y_pred": np.where(is_empty, 0, mean), "y_true": np.where(is_empty, 0, y)}

    def quantiles(self, rng, n):
        rows = self.points(rng, n)
        return rows | {"y_pred": rows["y_pred"][:, None] * [0.5, 1.5]}

    def outputs(self, rng, n):
        """Three outputs of very different sizes, which share half their error."""
        shared, *own = (self.points(rng, n) for _ in range(4))
        columns = {name: [each[name] + shared[name] for each in own] for name in shared}
        return {name: np.transpose(each) * [0.01, 1, 100] for name, each in columns.items()}

    def censored(self, rng, n):
        mean = rng.uniform(1, 9, n)
        event, end = mean * rng.weibull(min(self.tail_freedom / 2, 2), n), rng.exponential(6, n)
        if self.has_ties or self.is_discrete:
            event, end = np.ceil(4 * event) / 4, np.ceil(4 * end) / 4
        mean = mean.round() if self.has_ties else mean
        return {"y_pred": mean, "time": np.minimum(event, end), "observed": event <= end}

    def binary(self, rng, n):
        y = rng.random(n) < self.positives
        chance = expit(4 * (rng.normal(size=n) + 4 * y) - 8 + logit(self.positives))
        y ^= rng.random(n) < 0.005  # a few labels are wrong
        return {"y_pred": chance.round(1) if self.has_ties else chance, "y_true": y}

    def values(self, rng, n):
        if self.is_discrete:
            return {"y_pred": (rng.random(n) < 0.9).astype(float)}
        rows = self.points(rng, n)
        return {"y_pred": np.abs(rows["y_true"] - rows["y_pred"])}

    def masks(self, rng, n):
        truth = rng.random((n, 4 * self.n_classes)) < self.positives / 2
        truth &= rng.random((n, 1)) >= self.empty
        probs = expit(rng.normal(size=truth.shape) + 3 * truth - 2)
        return {"y_pred": probs.round(1) if self.has_ties else probs, "y_true": truth}

    def lists(self, rng, n):
        rows = self.masks(rng, n)
        has_none = rng.random((n, 1)) < self.floor
        return {"scores": rows["y_pred"], "is_true": rows["y_true"] & ~has_none}

    def claims(self, rng, n):
        """Lists of up to eight claims, most of them true."""
        is_true = rng.random((n, 8)) < 1.5 * self.positives
        scores = expit(rng.normal(size=(n, 8)) + 2 * is_true)
        scores = scores.round(1) if self.has_ties else scores
        lengths = rng.integers(1, 9, n) * (rng.random(n) >= self.empty)
        return {
            name: [row[:length] for row, length in zip(table, lengths, strict=True)]
            for name, table in (("scores", scores), ("is_true", is_true))
        }

    def images(self, rng, n):
        found = BOX + np.clip(2 * rng.standard_t(self.tail_freedom, (n, 1, 4)), -14, 14)
        scores = rng.random((n, 1))
        if self.has_ties:
            found, scores = found.round(), scores.round(1)
        n_true = (rng.random(n) >= self.empty).astype(int)
        n_found = n_true * (rng.random(n) >= self.floor / 2)
        return {
            "detections": [
                {"boxes": boxes[:k], "labels": [0] * k, "scores": own[:k]}
                for boxes, own, k in zip(found, scores, n_found, strict=True)
            ],
            "truths": [{"boxes": BOX[None][:k], "labels": [0] * k} for k in n_true],
        }

    def backtest(self, rng, n):
        """Series of six windows of two steps."""
        series, time = np.divmod(np.arange(n // 12 * 12), 12)
        rows = self.points(rng, len(time))
        keys = {"unique_id": series, "cutoff": time // 2 * 2, "ds": time + 1}
        return {"backtest": pd.DataFrame(keys | {"forecast": rows["y_pred"], "y": rows["y_true"]})}


WORLDS = {
    "kind": World(),
    "ties": World(has_ties=True),
    "discrete": World(is_discrete=True),
    "rare positives": World(n_rows=2000, positives=0.07),
    "rare class": World(n_rows=2000, rare_class=0.002),
    "many classes": World(n_classes=100),
    "mostly empty": World(empty=0.92),
    "heavy tails": World(tail_freedom=1.5),
    "fewest rows": World(n_rows=None),
    "near a floor": World(n_rows=60, floor=0.07),
}
