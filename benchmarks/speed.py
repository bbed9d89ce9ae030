"""Times fit plus predict beside the peers, in one run. `make bench` runs it."""

import argparse
import compileall
import runpy
import subprocess
import sys
import threading
import tracemalloc
import warnings
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import psutil

import conformal
import contenders as c
from common import duration, imagenet_like, median_time, median_times, print_machine, print_table
from conformal import Calibrator, CrossCalibrator
from growth import JOBS

NAMES = {c.ours: "conformal", c.ours_under_jit: "conformal, all under jit", c.puncc: "puncc"}
NAMES |= {c.torchcp: "TorchCP", c.mapie: "MAPIE", c.crepes: "crepes"}
JIT = c.ours_under_jit
SETS = [c.ours, c.puncc, c.torchcp, c.mapie]
WORK = {
    "raps": [*SETS, JIT],
    "aps": SETS,
    "lac": SETS,
    "absolute_difference": [c.ours, c.puncc, c.mapie, c.crepes],
}


@cache
def workload(regression):
    if regression:
        rng = np.random.default_rng(0)
        y_pred = rng.normal(size=2_000_000)
        y = y_pred + rng.normal(size=len(y_pred))
    else:
        y_pred, y = imagenet_like()
    return *np.split(y_pred, 2), *np.split(y, 2)


def peak_resident(function):
    """Return the most that the process grew by, sampled, so that PyTorch and XLA count too."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    result = function()
    samples.append(process.memory_info().rss)
    done.set()
    watcher.join()
    del result
    return max(samples) - samples[0]


def peak_allocated(function):
    tracemalloc.start()
    result = function()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return peak - kept


def fit_and_predict(library, score, old, new, y_old):
    return library(score, old, y_old)(new)


def against_peers():
    for score, libraries in WORK.items():
        *data, y_new = workload(score == "absolute_difference")
        runs = [
            partial(fit_and_predict, lib, score, *(jax.device_put(data) if lib is JIT else data))
            for lib in libraries
        ]
        times = median_times(runs, 3 if score in ("raps", "aps") else 11)
        for library, run, seconds in zip(libraries, runs, times, strict=True):
            covered, size = c.coverage_and_size(run(), y_new)
            yield (
                *(score, NAMES[library], duration(seconds), f"{seconds / times[0]:.1f}"),
                *(f"{covered:.3f}", f"{size:.2f}", f"{peak_resident(run) / 1e6:.0f} MB"),
            )
    old, new, *_ = workload(False)
    floor = median_time(lambda: (old.max(), new > 0.5), 9)[0]
    yield "the floor", "read the inputs, write a mask", duration(floor), "", "", "", ""


def own_score():
    runpy.run_path(str(Path(__file__).parents[1] / "scores" / "own_aps.py"))
    *data, _ = workload(False)
    scores = {"aps": "built in", "my_aps": "scores/own_aps.py"}
    times = median_times([partial(fit_and_predict, c.ours, score, *data) for score in scores], 15)
    for name, seconds in zip(scores.values(), times, strict=True):
        yield name, duration(seconds), f"{seconds / times[0]:.2f}"


def latency():
    old, new, y_old, _ = workload(False)
    libraries, rows = [c.ours, c.puncc, c.torchcp], list(new[:100, None])
    runs = [partial(lambda f: list(map(f, rows)), lib("raps", old, y_old)) for lib in libraries]
    times = median_times(runs, 51) / len(rows)
    for library, seconds in zip(libraries, times, strict=True):
        yield "one RAPS row", NAMES[library], duration(seconds), f"{seconds / times[0]:.1f}"
    compileall.compile_dir(Path(conformal.__file__).parent, quiet=1)  # as pip did for the peers
    modules = "conformal", "deel.puncc.classification", "mapie.classification", "crepes"
    runs = [partial(subprocess.check_call, [sys.executable, "-c", f"import {m}"]) for m in modules]
    times = median_times(runs, 5)
    for module, seconds in zip(modules, times, strict=True):
        yield "start Python and import", module, duration(seconds), f"{seconds / times[0]:.1f}"


def scaling():
    old, _, y, _ = workload(False)
    rng = np.random.default_rng(0)
    flat = rng.uniform(0.9, 1.1, old.shape).astype(np.float32) / 1000
    big = rng.normal(size=30_000_000)
    cases = {
        "RAPS, 2,500 + 2,500 rows": ("raps", old[:2500], y[:2500]),
        "RAPS, 25,000 + 25,000 rows": ("raps", old, y),
        "RAPS, 250,000 + 250,000 rows": ("raps", np.tile(old, (10, 1)), np.tile(y, 10)),
        "RAPS, 25,000 + 25,000 flat rows": ("raps", flat, y),
        "RAPS, 25,000 + 25,000 all-tied rows": ("raps", np.full_like(old, 0.001), y),
        "SAPS, 25,000 + 25,000 rows": ("saps", old, y),
        "Absolute residuals, 30M + 30M rows": ("absolute_difference", big, big[::-1]),
    }
    for name, (score, y_pred, y_true) in cases.items():

        def run(score=score, y_pred=y_pred, y_true=y_true):
            calibrator = Calibrator(score).fit(y_pred, y_true)
            return calibrator, calibrator.predict(y_pred)

        yield name, duration(median_time(run, 5)[0]), f"{peak_allocated(run) / 1e6:.0f} MB"

    scores, groups = big[:1_000_000], rng.integers(10_000, size=1_000_000)
    models, folds = big[:500_000].reshape(10, -1), np.arange(50_000) % 10
    split, cross = Calibrator("absolute_difference"), CrossCalibrator("absolute_difference")
    for name, run in {
        "One argsort of 1M scores": lambda: np.argsort(scores),
        "Fit on 1M rows in 10,000 groups": lambda: split.fit(0 * scores, scores, groups=groups),
        "CV+, 50,000 + 50,000 rows, 10 folds": lambda: cross.fit(
            models[0], models[1], folds=folds
        ).predict(models),
    }.items():
        yield name, duration(median_time(run, 5)[0]), f"{peak_allocated(run) / 1e6:.0f} MB"


def growth():
    for name, (job, size) in JOBS.items():
        small, large = median_times([partial(job, size), partial(job, 10 * size)], 1)
        yield name.format(f"{size:,}"), duration(small), duration(large), f"{large / small:.1f}"


TABLES = {
    against_peers: ["Score", "Library", "Time", "x ours", "Coverage", "Size", "Growth in memory"],
    own_score: ["APS", "Time", "x built in"],
    latency: ["Work", "Library", "Time", "x ours"],
    growth: ["Work", "Time", "At ten times the size", "Ratio"],
    scaling: ["Work", "Time", "Peak above inputs, scores and result"],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[table.__name__ for table in TABLES])
    only = parser.parse_args().only
    warnings.simplefilter("ignore")
    print_machine("jax", "torch", "mapie", "puncc", "torchcp", "crepes")
    for table, header in TABLES.items():
        if only in (None, table.__name__):
            print_table(header, table())
