"""Intervals for many forecasts, beside statsforecast's and per-series split calibration.

    python benchmarks/forecasts.py --data DIR

Each series is cut to its last seasons, and one that is too short is left out. Both peers get the
three latest windows anew at every origin. MSIS is the Winkler score over the series' mean absolute
seasonal naive error.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsforecast.models import AutoETS, Naive, SeasonalNaive, WindowAverage
from statsforecast.utils import ConformalIntervals

from common import print_machine, print_table
from conformal import ForecastCalibrator

ALPHAS, LEVELS = np.array([0.2, 0.05]), [80, 95]


class Job(NamedTuple):
    """(series, times) values, and a model whose horizon is one season."""

    values: np.ndarray
    season: int
    model: object
    windows: int = 3
    floor: float | None = None
    are_new: bool = False
    unit: np.ndarray | None = None


def read(folder, name, seasons, season):
    groups = pd.read_csv(folder / f"{name}.csv.gz").groupby("unique_id").y
    length = seasons * season
    return np.array([y.to_numpy(float)[-length:] for _, y in groups if len(y) >= length])


def naive_errors(folder, name, seasons, season, held_out):
    """Return each series' mean absolute seasonal naive error, over all that precedes the test."""
    groups = pd.read_csv(folder / f"{name}.csv.gz").groupby("unique_id").y
    kept = (y[:-held_out] for _, y in groups if len(y) >= seasons * season)
    return np.array([[y.diff(season).abs().mean()] for y in kept])


def long(origin, **columns):
    n_series, horizon = next(iter(columns.values())).shape
    keys = {
        "unique_id": np.arange(n_series).repeat(horizon),
        "cutoff": origin,
        "ds": np.tile(origin + 1 + np.arange(horizon), n_series),
    }
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def run(job, n_origins, with_peer):
    """Return each method's (levels, horizons) coverage and MSIS, and its share of infinite ends."""
    values, season = job.values, job.season
    first, points = values.shape[1] - season - n_origins, {}

    def forecast(origin):
        if origin not in points:
            made = [job.model.forecast(y=y[: origin + 1], h=season)["mean"] for y in values]
            points[origin] = np.array(made, float)
        return points[origin]

    def actual(origin):
        return values[:, origin + 1 : origin + 1 + season]

    def windows(origin):
        return range(origin - job.windows * season, origin, season)

    backtest = pd.concat([long(o, forecast=forecast(o), y=actual(o)) for o in windows(first)])
    judged = slice(1, None, 2) if job.are_new else slice(None)
    if job.are_new:
        backtest = backtest[backtest.unique_id % 2 == 0]
    calibrator = ForecastCalibrator(ALPHAS, bounds=(job.floor, None)).fit(backtest)

    def ours(origin):
        calibrator.update(long(origin - 1, y=values[:, [origin]]))
        bands = calibrator.issue(long(origin, forecast=forecast(origin)))
        ends = [bands[f"{end}-{level}"] for end in ("lo", "hi") for level in LEVELS]
        return np.reshape(ends, (2, len(LEVELS), -1, season))

    def split(origin):
        errors = np.sort(np.hstack([abs(actual(o) - forecast(o)) for o in windows(origin)]))
        ranks = np.ceil((errors.shape[1] + 1) * (1 - ALPHAS)).astype(int)
        reach = errors[:, ranks.clip(max=errors.shape[1]) - 1].T[..., None]
        return np.clip([forecast(origin) - reach, forecast(origin) + reach], job.floor, None)

    def peer(origin):
        model = job.model.new()
        model.prediction_intervals = ConformalIntervals(n_windows=job.windows, h=season)
        made = [model.forecast(y=y[: origin + 1], h=season, level=LEVELS) for y in values]
        return np.array([[[m[f"{e}-{v}"] for m in made] for v in LEVELS] for e in ("lo", "hi")])

    past = values[:, : first + 1]
    unit = abs(past[:, season:] - past[:, :-season]).mean(axis=1, keepdims=True)
    unit = np.where(unit > 0, unit, unit[unit > 0].min()) if job.unit is None else job.unit
    found = {}
    for method in [ours, split] + [peer] * with_peer:
        figures = []
        for origin in range(first, first + n_origins):
            (lower, upper), y = method(origin), actual(origin)
            outside = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
            scores = (upper - lower + 2 / ALPHAS[:, None, None] * outside) / unit
            by_row = np.array([outside == 0, scores, np.isinf(upper - lower)])
            figures.append(by_row[:, :, judged].mean(axis=2))
        found[method.__name__] = np.mean(figures, axis=0)
    return found


def row(name, job, n_origins, with_peer=False):
    found = run(job, n_origins, with_peer)
    covered, scores, infinite = found["ours"]
    cells = [name, len(job.values), f"{covered[0].mean():.1%}", f"{covered[1].mean():.1%}"]
    cells += [f"{covered[1].min():.1%}", f"{infinite.mean():.0%}"]
    cells += ["{:.2f}, {:.2f}".format(*scores.mean(axis=1) / found["split"][1].mean(axis=1))]
    if with_peer:
        theirs = found["peer"]
        cells += [f"{scores[1].mean() / theirs[1, 1].mean():.2f}", f"{theirs[0, 1].mean():.1%}"]
    return cells


def standard(folder):
    for name, season in ("m4_hourly", 24), ("tourism_monthly", 12):
        for kind, seasons, n in ("one origin", 6, 1), ("stream", 17, 11 * season + 1):
            unit = naive_errors(folder, name, seasons, season, held_out=n + season - 1)
            job = Job(read(folder, name, seasons, season), season, SeasonalNaive(season), unit=unit)
            yield row(f"{name}, {kind}", job, n, with_peer=True)


def harder(folder):
    rng = np.random.default_rng(0)
    for name, season in ("m4_hourly", 24), ("tourism_monthly", 12):
        job = Job(read(folder, name, 7, season), season, SeasonalNaive(season))
        yield row(f"{name}, naive", job._replace(model=Naive()), 1)
        some = job._replace(values=job.values[::3], model=AutoETS(season, model="ANA"))
        yield row(f"{name}, ETS", some, 1)
        yield row(f"{name}, new series", job._replace(are_new=True), 1)
        yield row(f"{name}, one window", job._replace(windows=1), 1)
        values = read(folder, name, 11, season)
        yield row(f"{name}, naive, stream", Job(values, season, Naive()), 5 * season + 1)
        for way, factor in ("up", 1.5), ("down", 0.5):
            jumped = values * np.where(np.arange(11 * season) > 6.25 * season, factor, 1)
            yield row(f"{name}, jump {way}", job._replace(values=jumped), 5 * season + 1)
    walks = rng.standard_t(5, (400, 72)).cumsum(axis=1) * rng.lognormal(size=(400, 1)) + 100
    yield row("random walks, naive", Job(walks, 12, Naive()), 1)
    yield row("random walks, one window", Job(walks, 12, Naive(), windows=1), 1)
    demand = rng.poisson(rng.lognormal(-1, 1.2, (400, 1)) * rng.exponential(size=(400, 140)))
    yield row("intermittent demand", Job(demand * 1.0, 14, WindowAverage(28), floor=0), 57)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=["standard", "harder"])
    arguments = parser.parse_args()
    print_machine("statsforecast")
    header = [
        "Data",
        "Series",
        "At 80%",
        "At 95%",
        "Worst horizon",
        "Infinite",
        "MSIS over split's",
    ]
    if arguments.only != "harder":
        print_table([*header, "Over statsforecast's", "Its coverage"], standard(arguments.data))
    if arguments.only != "standard":
        print_table(header, harder(arguments.data))
