"""Public series and the models that forecast them, for the benchmarks of forecasts."""

from functools import cache

import lightgbm
import numpy as np
import pandas as pd

from conformal import ForecastCalibrator


class Job:
    """(series, times) values, and a model that maps their past and a horizon to forecasts.

    The origins that are judged are the last `n_origins`. The backtest's windows come before them.
    """

    def __init__(self, values, season, model, n_origins, horizon=None, windows=3, floor=None):
        self.values, self.season, self.model, self.floor = values, season, model, floor
        self.horizon, self.windows = horizon or season, windows
        stop = values.shape[1] - self.horizon
        self.origins = range(stop - n_origins, stop)
        self.forecast = cache(lambda origin: model(values[:, : origin + 1], self.horizon))

    def actual(self, origin):
        return self.values[:, origin + 1 : origin + 1 + self.horizon]

    def before(self, origin):
        return range(origin - self.windows * self.horizon, origin, self.horizon)

    def frame(self, origin):
        return long(origin, forecast=self.forecast(origin), y=self.actual(origin))

    def stacked(self, by_origin):
        """Return an (origins, series, horizons) array."""
        return np.array([by_origin(origin) for origin in self.origins])

    def naive_errors(self):
        """Return each series' mean absolute seasonal naive error, before the origins judged."""
        past = self.values[:, : self.origins[0] + 1]
        errors = abs(past[:, self.season :] - past[:, : -self.season]).mean(axis=1, keepdims=True)
        return np.where(errors > 0, errors, np.nan)

    def stream(self, alpha, change=lambda frame: frame, fitted=lambda frame: frame, **options):
        """Return the (origins, series, horizons) lower and upper ends."""
        backtest = pd.concat([change(self.frame(o)) for o in self.before(self.origins[0])])
        calibrator = ForecastCalibrator(alpha, bounds=(self.floor, None), **options)
        calibrator.fit(fitted(backtest))
        ends = []
        for origin in self.origins:
            calibrator.update(long(origin - 1, y=self.values[:, [origin]]))
            bands = calibrator.issue(change(self.frame(origin)))
            ends.append(bands.iloc[:, -2:].to_numpy().T.reshape(2, -1, self.horizon))
        return np.swapaxes(ends, 0, 1)


def read(folder, name, length):
    """Return the last values of each series that is long enough."""
    groups = pd.read_csv(folder / f"{name}.csv.gz").groupby("unique_id").y
    return np.array([y.to_numpy(float)[-length:] for _, y in groups if len(y) >= length])


def long(origin, **columns):
    n_series, horizon = next(iter(columns.values())).shape
    keys = {
        "unique_id": np.arange(n_series).repeat(horizon),
        "cutoff": origin,
        "ds": np.tile(origin + 1 + np.arange(horizon), n_series),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def is_inside(ends, y):
    return (ends[0] <= y) & (y <= ends[1])


def winkler(ends, y, alpha):
    outside = np.maximum(ends[0] - y, 0) + np.maximum(y - ends[1], 0)
    return ends[1] - ends[0] + 2 / alpha * outside


class Local:
    """One of statsforecast's models, fitted to each series."""

    def __init__(self, model):
        self.model = model

    def __call__(self, past, horizon):
        return np.array([self.model.forecast(y=y, h=horizon)["mean"] for y in past], float)

    def ends(self, past, horizon, level, intervals=None):
        model = self.model.new()
        model.prediction_intervals = intervals
        made = [model.forecast(y=y, h=horizon, level=[level]) for y in past]
        return np.array([[each[f"{end}-{level}"] for each in made] for end in ("lo", "hi")])


class Boosted:
    """One LightGBM for all series and horizons, on values over their recent mean.

    It is trained again every 12 steps.
    """

    def __init__(self, season):
        self.season, self.trained = season, {}

    def __call__(self, past, horizon):
        length = past.shape[1] // 12 * 12
        if length not in self.trained:
            self.trained[length] = self.train(past[:, :length], horizon)
        features, level = self.features(past, horizon)
        relative = self.trained[length].predict(features).reshape(len(past), horizon)
        return np.maximum(relative * level, 0)

    def train(self, past, horizon):
        tables, targets = [], []
        for stop in range(max(6, past.shape[1] - 66), past.shape[1] - horizon + 1):
            features, level = self.features(past[:, :stop], horizon)
            tables.append(features)
            targets.append(np.minimum(past[:, stop : stop + horizon] / level, 30).ravel())
        model = lightgbm.LGBMRegressor(n_estimators=60, deterministic=True, verbose=-1)
        return model.fit(np.concatenate(tables), np.concatenate(targets)).booster_

    def features(self, past, horizon):
        mean = past[:, -self.season :].mean(axis=1, keepdims=True)
        level, times = mean + 0.25, past.shape[1] + np.arange(horizon)
        a_season_ago = np.where(
            times >= self.season, past[:, (times - self.season).clip(0)], np.nan
        )
        recent = [past[:, -n:].mean(axis=1, keepdims=True) for n in (1, 3, 6)]
        columns = [each / level for each in (*recent, mean, a_season_ago)]
        columns += [np.arange(horizon), times % self.season]
        return np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, len(columns)), level
