"""What a planner asks of forecasts: totals, paths, peaks, hard days and slow sellers.

python benchmarks/planning.py --data DIR
"""

import argparse
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from mapie.regression import TimeSeriesRegressor
from mapie.subsample import BlockBootstrap
from statsforecast.models import CrostonClassic

from common import print_machine, print_table
from conformal import ForecastCalibrator
from forecast_jobs import Boosted, Job, Local, is_inside, read, winkler

STEPS = 6


def boosted_jobs(folder):
    for name, length, n_origins in ("carparts", 51, 9), ("pbs", 156, 48):
        yield name, Job(read(folder, name, length), 12, Boosted(12), n_origins, STEPS, floor=0)


def totals(name, job):
    """The stock for six steps at 95% service. Safety stock is what it holds over the forecast."""
    forecast, demand = (job.stacked(each).sum(axis=2) for each in (job.forecast, job.actual))
    by_step = job.stream(0.05, side="upper")[1] - job.stacked(job.forecast)
    summed = by_step.sum(axis=2)
    ours = job.stream(0.05, side="upper", cover="total")[1, ..., -1] - forecast
    cells = [name]
    for safety in ours, summed, np.sqrt((by_step**2).sum(axis=2)):
        service = (demand <= forecast + safety).mean()
        cells.append(f"{service:.1%}, {safety.mean() / summed.mean():.2f}")
    return cells


def paths(name, job):
    y, bonferroni = job.stacked(job.actual), job.stream(0.1 / STEPS)
    cells = [name]
    for ends in job.stream(0.1, cover="path"), bonferroni, job.stream(0.1):
        width = np.diff(ends, axis=0).mean() / np.diff(bonferroni, axis=0).mean()
        cells.append(f"{is_inside(ends, y).all(axis=2).mean():.1%}, {width:.2f}")
    return cells


def promotions():
    """Return a job whose model foresees that sales rise fivefold on 8% of days."""
    rng = np.random.default_rng(0)
    means = rng.lognormal(3, 1, (300, 1)) * np.where(rng.random((300, 100)) < 0.08, 5, 1)

    def model(past, horizon):
        return means[:, past.shape[1] :][:, :horizon]

    return Job(means * rng.lognormal(0, 0.2, means.shape), 7, model, 50, floor=0)


def peaks(name, job):
    """A peak is a forecast of over twice its series' median. Some high sales are not foreseen."""
    y, ends = job.stacked(job.actual), job.stream(0.05)
    usual, inside = np.median(job.values, axis=1, keepdims=True), is_inside(ends, y)
    flags = np.ones(y.shape, bool), job.stacked(job.forecast) > 2 * usual, y > 2 * usual
    return [name, *(f"{inside[rows].mean():.1%}" for rows in flags)]


def slow_sellers(folder):
    job = Job(read(folder, "carparts", 51), 12, Local(CrostonClassic()), 9, STEPS, floor=0)
    sizes = job.forecast(job.before(job.origins[0])[0])[:, 0]
    fifths = sizes.argsort(kind="stable").argsort() * 5 // len(sizes)
    for name, options in ("No groups", {}), ("`groups`", {"groups": "fifth"}):
        ends = job.stream(
            0.05, lambda rows: rows.assign(fifth=fifths[rows.unique_id]), side="upper", **options
        )
        inside = is_inside(ends, job.stacked(job.actual))
        yield name, *(f"{inside[:, fifths == fifth].mean():.1%}" for fifth in range(5))


def electricity(folder):
    """Return a row for each hour, and the features of a day-ahead model that knows the weather."""
    rows = pd.read_csv(folder / "vic_elec_hourly.csv.gz", parse_dates=["ds"])
    local, day = rows.ds.dt.tz_convert("Australia/Melbourne").dt, np.arange(len(rows)) // 24
    features = {"hour": local.hour, "weekday": local.day_of_week, "date": local.day_of_year}
    features |= {"warmest": rows.temp.groupby(day).transform("max")}
    features |= {f"before_{hours}": rows.y.shift(hours) for hours in (24, 168)}
    rows = rows.assign(**features, day=day)
    rows["cutoff"] = rows.ds.groupby(day).transform("min") - pd.Timedelta(hours=1)
    return rows.dropna(), [*features, "temp", "holiday"]


def booster(**options):
    return lightgbm.LGBMRegressor(deterministic=True, verbose=-1, **options)


def with_forecast_and_spread(rows, features, train):
    """The spread is a second model's guess at the first one's error on months it did not see."""
    errors = pd.Series(0.0, train.index)
    for _, fold in train.groupby(train.day // 30 % 4):
        rest = train.drop(fold.index)
        errors[fold.index] = fold.y - booster().fit(rest[features], rest.y).predict(fold[features])
    spread = booster(objective="gamma", num_leaves=8).fit(train[features], errors.abs())
    forecast = booster().fit(train[features], train.y)
    return rows.assign(
        forecast=forecast.predict(rows[features]), spread=spread.predict(rows[features])
    )


def enbpi(train, backtest, test, features):
    """MAPIE's recipe for time series, with its residuals brought up to date each day."""
    resampling = BlockBootstrap(n_resamplings=10, n_blocks=10, random_state=0)
    peer = TimeSeriesRegressor(booster(), method="enbpi", cv=resampling, agg_function="mean")
    peer.fit(train[features].to_numpy(), train.y.to_numpy())
    ends, latest = [], backtest
    warnings.filterwarnings("ignore", module="mapie")  # each update warns of a coming change
    for _, day in test.groupby("day"):
        peer.update(latest[features].to_numpy(), latest.y.to_numpy(), ensemble=True)
        found = peer.predict(day[features].to_numpy(), ensemble=True, confidence_level=0.9)[1]
        ends.append(found[..., 0])
        latest = day
    return np.concatenate(ends).T


def hard_days(folder):
    """Train on two years less eight weeks, backtest those weeks, and stream the third year."""
    rows, features = electricity(folder)
    train = rows[rows.day < 675]
    rows = with_forecast_and_spread(rows, features, train)
    backtest, test = rows[rows.day.between(675, 730)], rows[rows.day > 730]
    found = {}
    for name, scale in ("No scale", None), ("`scale`", "spread"):
        calibrator = ForecastCalibrator(0.1, series=None, scale=scale).fit(backtest)
        found[name] = calibrator.update(test).issue(test)[["lo-90", "hi-90"]].to_numpy().T
    found["MAPIE's EnbPI"] = enbpi(train, backtest, test, features)
    for name, ends in found.items():
        inside = is_inside(ends, test.y)
        shares = inside.mean(), inside[test.warmest > 32].mean(), inside[test.holiday > 0].mean()
        yield name, *(f"{s:.1%}" for s in shares), f"{winkler(ends, test.y, 0.1).mean():.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    print_machine("statsforecast", "lightgbm", "mapie")
    jobs = list(boosted_jobs(folder))
    header = ["Service, safety stock", '`cover="total"`', "Summed ends", "Root sum of squares"]
    print_table(header, (totals(*job) for job in jobs))
    header = ["Paths inside, width", '`cover="path"`', "Bonferroni", "Step by step"]
    print_table(header, (paths(*job) for job in jobs))
    jewelry = Job(read(folder, "jewelry", 124), 52, Boosted(52), 40, STEPS, floor=0)
    rows = peaks("Promotions", promotions()), peaks("jewelry", jewelry)
    print_table(["Covered", "All", "Forecast peaks", "Actual peaks"], rows)
    print_table(["Service", "Slowest fifth", "2nd", "3rd", "4th", "Fastest"], slow_sellers(folder))
    print_table(["Covered", "All", "Days over 32 °C", "Holidays", "Winkler"], hard_days(folder))
