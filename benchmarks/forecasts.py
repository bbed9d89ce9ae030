"""Intervals for many forecasts at 95%, beside statsforecast's and per-series split calibration.

    python benchmarks/forecasts.py --data DIR

Each series is cut to its last values, and one that is too short is left out. The peers start anew
at every origin. MSIS is the Winkler score over the series' mean absolute seasonal naive error.
"""

import argparse
from pathlib import Path

import numpy as np
from statsforecast.models import AutoETS, CrostonClassic, Naive, RandomWalkWithDrift, SeasonalNaive
from statsforecast.utils import ConformalIntervals
from statsmodels.datasets import fertility

from common import print_machine, print_table
from forecast_jobs import Boosted, Job, Local, is_inside, read, winkler

ALPHA, LEVEL = 0.05, 95


def standard(folder):
    """Yield jobs whose model has intervals of its own. The first two sets chose the constants."""
    for name, season, horizon, length, n_origins, floor in (
        ("m4_hourly", 24, 24, 240, 121, None),
        ("tourism_monthly", 12, 12, 156, 97, None),
        ("pbs", 12, 12, 156, 97, 0),
        ("carparts", 12, 6, 51, 9, 0),
        ("jewelry", 52, 6, 124, 40, 0),
    ):
        values, model = read(folder, name, length), Local(SeasonalNaive(season))
        for kind, n in ("one origin", 1), ("stream", n_origins):
            yield f"{name}, {kind}", Job(values, season, model, n, horizon, floor=floor), {}
    yield from held_out()


def held_out():
    """The World Bank's yearly birth rates, which statsmodels ships."""
    values = fertility.load_pandas().data.loc[:, "1960":"2010"].dropna().to_numpy()
    for kind, n in ("one origin", 1), ("stream", 20):
        yield f"fertility, {kind}", Job(values, 1, Local(RandomWalkWithDrift()), n, 5), {}


def harder(folder):
    for name, season in ("m4_hourly", 24), ("tourism_monthly", 12):
        seasonal, naive = Local(SeasonalNaive(season)), Local(Naive())
        values, ets = read(folder, name, 7 * season), Local(AutoETS(season, model="ANA"))
        yield f"{name}, ETS", Job(values[::3], season, ets, 1), {}
        yield f"{name}, one window", Job(values, season, seasonal, 1, windows=1), {}
        only_even = {"fitted": lambda frame: frame[frame.unique_id % 2 == 0]}
        yield f"{name}, half are new", Job(values, season, seasonal, 1), only_even
        values, n = read(folder, name, 11 * season), 5 * season
        yield f"{name}, naive, stream", Job(values, season, naive, n), {}
        for way, factor in ("up", 1.5), ("down", 0.5):
            jumped = values * np.where(np.arange(11 * season) > 6.25 * season, factor, 1)
            yield f"{name}, jump {way}", Job(jumped, season, seasonal, n), {}
    for name, season, length, n in ("pbs", 12, 156, 48), ("carparts", 12, 51, 9):
        job = Job(read(folder, name, length), season, Boosted(season), n, 6, floor=0)
        yield f"{name}, LightGBM, stream", job, {}
    yield "carparts, Croston, stream", Job(job.values, 12, Local(CrostonClassic()), 9, 6, 3, 0), {}
    job = Job(read(folder, "jewelry", 124), 52, Boosted(52), 40, 6, floor=0)
    yield "jewelry, LightGBM, stream", job, {}


def split(job, origin):
    errors = np.sort(np.hstack([abs(job.actual(o) - job.forecast(o)) for o in job.before(origin)]))
    rank = min(int(np.ceil((errors.shape[1] + 1) * (1 - ALPHA))), errors.shape[1])
    return job.forecast(origin) + np.array([-1, 1])[:, None, None] * errors[:, [rank - 1]]


def statsforecast_default(job, origin):
    return job.model.ends(job.values[:, : origin + 1], job.horizon, LEVEL)


def statsforecast_conformal(job, origin):
    intervals = ConformalIntervals(n_windows=job.windows, h=job.horizon)
    return job.model.ends(job.values[:, : origin + 1], job.horizon, LEVEL, intervals)


def coverage_and_msis(job, ends):
    y = job.stacked(job.actual)
    return is_inside(ends, y).mean(), np.nanmean(winkler(ends, y, ALPHA) / job.naive_errors())


def row(name, job, options, peers):
    coverage, msis = coverage_and_msis(job, job.stream(ALPHA, **options))
    cells = [name, f"{len(job.values):,}", f"{coverage:.1%}", f"{msis:.3g}"]
    for peer in peers:
        ends = np.swapaxes([peer(job, origin) for origin in job.origins], 0, 1)
        theirs = coverage_and_msis(job, ends if job.floor is None else ends.clip(job.floor))
        cells.append(f"{msis / theirs[1]:.2f} ({theirs[0]:.1%})")
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    print_machine("statsforecast", "lightgbm")
    header = ["Data", "Series", "Coverage", "MSIS", "Over split's"]
    peers = [split, statsforecast_default, statsforecast_conformal]
    rows = (row(*case, peers) for case in standard(folder))
    print_table([*header, "Over statsforecast's default", "Over its conformal"], rows)
    print_table(header, (row(*case, [split]) for case in harder(folder)))
