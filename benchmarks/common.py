"""The synthetic workload, and the helpers that the benchmarks share."""

import os
import platform
import statistics
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np


def imagenet_like(n=50_000, classes=1000, seed=0):
    """Float32 softmax rows with one favourite and three rivals, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    probs = 1.6 * rng.standard_normal((n, classes), dtype=np.float32)
    for shape, scale in [(9, 1.25)] + 3 * [(4, 1.3)]:
        boosted = np.arange(n), rng.integers(classes, size=n)
        probs[boosted] += rng.gamma(shape, scale, n).astype(np.float32)
    probs -= probs.max(axis=1, keepdims=True)
    np.exp(probs, out=probs)
    probs /= probs.sum(axis=1, keepdims=True)
    passed = probs.cumsum(axis=1) < rng.random((n, 1))
    return probs, passed.sum(axis=1).clip(max=classes - 1)


def median_time(function, repeats):
    """Return the median seconds of some calls after a warm-up, and the last result."""
    result, times = function(), []
    for _ in range(repeats):
        del result
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def median_times(functions, repeats):
    """Take turns, so that a slow spell of the machine falls on all the functions alike."""
    rounds = [[median_time(function, 1)[0] for function in functions] for _ in range(repeats)]
    return np.median(rounds, axis=0)


def duration(seconds):
    unit, size = next(
        u for u in [("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)] if seconds >= 0.9995 * u[1]
    )
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def print_table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "| --- " * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_machine(*packages):
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", *packages))
    cpu = names[0] if names else platform.processor()
    print(f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}")
