"""Cover two overlapping groups, which one threshold for all rows does not."""

import numpy as np

from conformal import Calibrator, ConditionalCalibrator

rng = np.random.default_rng(0)
member = rng.random((6000, 2)) < [0.2, 0.3]
y_pred = rng.normal(120, 10, 6000)
y = y_pred + (5 + member @ [10, 5]) * rng.normal(size=6000)
old, new = slice(2000), slice(2000, None)

plain = Calibrator("absolute_difference").fit(y_pred[old], y[old])
conditional = ConditionalCalibrator("absolute_difference")
conditional.fit(y_pred[old], y[old], features=member[old])

for name, intervals in {
    "plain": plain.predict(y_pred[new]),
    "conditional": conditional.predict(y_pred[new], features=member[new]),
}.items():
    older, smokers = (intervals.contains(y[new])[rows].mean() for rows in member[new].T)
    print(f"{name:12} over 65: {older:.3f}, smokers: {smokers:.3f}")
