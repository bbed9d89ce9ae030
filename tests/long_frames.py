"""Long frames of series whose errors are known, for the tests of forecasts."""

import numpy as np
import pandas as pd

H = 6


class Series:
    """Series of very different sizes. Each is its forecast plus noise of one shape."""

    def __init__(self, rng, n=30, length=120, noise=None):
        self.sizes = rng.lognormal(0, 2, (n, 1))
        noise = rng.standard_t(5, (n, length)) if noise is None else noise
        self.values = self.sizes * (20 + noise)
        self.labels = np.array([f"s{number}" for number in range(n)], object)

    def forecasts(self, *origins):
        frames = [self._rows(np.arange(o + 1, o + 1 + H)).assign(cutoff=o) for o in origins]
        return pd.concat(frames, ignore_index=True)

    def backtest(self):
        """Three windows, of which the last actual is at time 3 H."""
        return self.forecasts(0, H, 2 * H)

    def actuals(self, *times):
        return self._rows(np.array(times)).drop(columns="forecast")

    def stream(self, calibrator, origins, late=0, days_at_once=1):
        issued = []
        for origin in origins:
            calibrator.update(self.actuals(*(origin - late - np.arange(days_at_once))))
            issued.append(calibrator.issue(self.forecasts(origin)))
        return pd.concat(issued, ignore_index=True)

    def _rows(self, times):
        columns = {
            "unique_id": self.labels.repeat(len(times)),
            "ds": np.tile(times, len(self.labels)),
            "y": self.values[:, times].ravel(),
            "forecast": 20 * self.sizes.repeat(len(times)),
        }
        return pd.DataFrame(columns)


def covered(bands, level=90):
    return bands.y.between(bands[f"lo-{level}"], bands[f"hi-{level}"])


def ends(bands, level=90):
    return np.c_[bands[f"lo-{level}"], bands[f"hi-{level}"]]
