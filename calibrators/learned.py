"""Narrow a point model's intervals by learning where it errs."""

import numpy as np

from conformal import Calibrator, metrics
from conformal.sklearn import LearnedCalibrator

rng = np.random.default_rng(0)
X = rng.uniform(size=(3000, 4))
y_pred = 10 * X[:, 0]
y = y_pred + (0.1 + 3 * X[:, 1] ** 2) * rng.normal(size=3000)
old, new = slice(1000), slice(1000, None)

plain = Calibrator("absolute_difference").fit(y_pred[old], y[old])
learned = LearnedCalibrator(random_state=0).fit(y_pred[old], y[old], features=X[old])

for name, intervals in {
    "plain": plain.predict(y_pred[new]),
    "learned": learned.predict(y_pred[new], features=X[new]),
}.items():
    print(
        f"{name:8} coverage {metrics.coverage(intervals, y[new]):.3f}, "
        f"width {metrics.mean_size(intervals):.2f}, "
        f"worst slab {metrics.worst_slab(intervals, y[new], X[new]):.3f}"
    )
