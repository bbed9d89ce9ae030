"""Intervals for counts: whole, never negative, and at several levels at once."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import PoissonRegressor

from conformal import Calibrator, get_score, metrics

# The ink in one pixel, from 0 to 16, predicted from the other pixels.
pixels = load_digits().data
X, y = np.delete(pixels, 20, axis=1) / 16, pixels[:, 20]
train, held_out, test = np.split(np.random.default_rng(0).permutation(len(y)), 3)
rate = PoissonRegressor(alpha=0.01, max_iter=500).fit(X[train], y[train]).predict(X)

for known in {}, {"bounds": (0, 16), "integer": True}:
    calibrator = Calibrator(get_score("log_difference", offset=5), **known)
    calibrator.fit(rate[held_out], y[held_out])
    for alpha, intervals in calibrator.predict(rate[test], alpha=[0.5, 0.1]).items():
        coverage, width = metrics.coverage(intervals, y[test]), metrics.mean_size(intervals)
        print(
            f"{known or 'nothing known'}, alpha {alpha}: coverage {coverage:.3f}, width {width:.1f}"
        )
