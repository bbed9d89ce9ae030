"""The time and memory of `ForecastCalibrator` on many series, beside a pandas group-by mean."""

import argparse
import copy
import time
import tracemalloc

import numpy as np
import pandas as pd

from common import duration, median_times, print_machine, print_table
from conformal import ForecastCalibrator

HORIZON, WINDOWS = 28, 3


def frame(labels, origins, rng):
    days = np.add.outer(origins, np.arange(1, HORIZON + 1)).ravel()
    start, n = np.datetime64("2024-01-01", "ns"), len(labels) * len(days)
    sizes = np.linspace(1, 100, len(labels)).repeat(len(days))
    columns = {
        "unique_id": labels.repeat(len(days)),
        "ds": start + np.tile(days, len(labels)).astype("m8[D]"),
        "cutoff": start + np.tile(np.repeat(origins, HORIZON), len(labels)).astype("m8[D]"),
        "y": sizes * rng.normal(10, 1, n),
        "forecast": 10 * sizes,
    }
    return pd.DataFrame(columns)


def fit_and_predict(name, labels, shuffled):
    rng = np.random.default_rng(0)
    backtest = frame(labels, HORIZON * np.arange(WINDOWS), rng)
    backtest = backtest.sample(frac=1, random_state=0) if shuffled else backtest
    future = frame(labels, [HORIZON * WINDOWS], rng).drop(columns="y")

    def work():
        return ForecastCalibrator().fit(backtest).predict(future)

    ours, mean = median_times([work, lambda: backtest.groupby("unique_id").y.mean()], 2)
    tracemalloc.start()
    work()
    share = tracemalloc.get_traced_memory()[1] / backtest.memory_usage().sum()
    tracemalloc.stop()
    return name, duration(ours), duration(mean), f"{ours / mean:.1f}", f"{share:.1f}"


def a_day(n_series):
    """Time the last of many days, once the record of what was issued has reached its full size."""
    rng, labels, first = np.random.default_rng(0), np.arange(n_series), HORIZON * WINDOWS
    calibrator = ForecastCalibrator().fit(frame(labels, HORIZON * np.arange(WINDOWS), rng))
    for day in range(first, first + 2 * HORIZON + 2):
        rows, start = frame(labels, [day], rng), time.perf_counter()
        calibrator.issue(rows)
        issuing, actuals = time.perf_counter() - start, rows[::HORIZON]
        before = copy.copy(calibrator)
        calibrator.update(actuals)
    jobs = [lambda some=some: copy.copy(before).update(some) for some in (actuals, actuals[:100])]
    return f"{n_series:,}", duration(issuing), *map(duration, median_times(jobs, 5))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=100_000)
    numbers = np.arange(parser.parse_args().series)
    names = np.array([f"item {number:06}" for number in numbers], object)
    print_machine("pandas")
    cases = [
        ("Strings", names, False),
        ("Integers", numbers, False),
        ("Strings, shuffled", names, True),
    ]
    header = [
        "Series labels",
        "Fit and predict",
        "Group-by mean",
        "Ratio",
        "Memory over the frame's",
    ]
    print_table(header, (fit_and_predict(*case) for case in cases))
    sizes = len(numbers) // 100, len(numbers) // 10
    print_table(["Series", "issue", "update, all series", "update, 100 series"], map(a_day, sizes))
