"""Follow a stream whose errors triple midway, with labels that come five steps late."""

from collections import deque

import numpy as np

from conformal import Calibrator, OnlineCalibrator

rng = np.random.default_rng(0)
past, stream = rng.normal(size=200), rng.normal(0, np.repeat([1, 3], 1000))

split = Calibrator("absolute_difference").fit(np.zeros(200), past)
print(f"split: coverage {split.predict(np.zeros(2000)).contains(stream).mean():.3f}")

for method in "aci", "dtaci", "pid":
    calibrator = OnlineCalibrator("absolute_difference", method=method, window=200)
    calibrator.fit(np.zeros(200), past)
    waiting, covered = deque(), []
    for y in stream:
        interval = calibrator.predict([0.0])
        covered.append(interval.contains([y]))
        waiting.append((y, interval))
        if len(waiting) > 5:
            late_y, issued = waiting.popleft()
            calibrator.update([0.0], [late_y], issued=issued)
    print(f"{method}: coverage {np.mean(covered):.3f}")
