"""The compiled kernel beside its targets: release 0.1, the peers, and the speed of memory.

It takes that release from the git history, so run it in a clone.
"""

import importlib
import io
import subprocess
import sys
import tarfile
import tempfile
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import contenders
from common import duration, imagenet_like, median_times, print_machine, print_table

RELEASE = "b2e8798"


def import_both():
    """Return release 0.1 and this one. They share a name, so the first is forgotten again."""
    command = ["git", "archive", RELEASE, "conformal"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        sys.path.insert(0, folder)
        released = importlib.import_module("conformal")
        sys.path.remove(folder)
    for name in [name for name in sys.modules if name.split(".")[0] == "conformal"]:
        del sys.modules[name]
    return released, importlib.import_module("conformal")


def halves(n, classes, logits=False):
    probs, y = imagenet_like(n, classes)
    return *np.split(np.log(probs) if logits else probs, 2), y[: n // 2]


def job(package, score, old, new, y, **options):
    return lambda: package.Calibrator(score, **options).fit(old, y).predict(new)


def peer(library, score, old, new, y):
    return lambda: library(score, old, y)(new)


def compared(work, ours, others, repeats=9):
    own, *times = median_times([ours, *others.values()], repeats)
    for name, time in zip(others, times, strict=True):
        yield work, duration(own), name, duration(time), f"{time / own:.2f}"


def rows(released, current):
    old, new, y = data = halves(50_000, 1000)
    floor = {"the floor": lambda: (old.max(), new > 0.5)}
    for score in "raps", "aps":
        peers = {
            name: peer(getattr(contenders, name.lower()), score, *data)
            for name in ("puncc", "TorchCP")
        }
        yield from compared(score.upper(), job(current, score, *data), peers | floor, 5)
    others = {"TorchCP": peer(contenders.torchcp, "lac", *data)}
    yield from compared("LAC", job(current, "lac", *data), others, 21)
    for work, score, arrays, options in [
        ("SAPS", "saps", data, {}),
        ("RAPS from logits", "raps", halves(50_000, 1000, logits=True), {"logits": True}),
        ("RAPS, 50,257 classes", "raps", halves(1000, 50_257), {}),
        ("The same from logits", "raps", halves(1000, 50_257, logits=True), {"logits": True}),
    ]:
        ours, theirs = (job(package, score, *arrays, **options) for package in (current, released))
        yield from compared(work, ours, {"release 0.1": theirs})
    single, fitted = (
        list(new[:1000, None]),
        (f("raps", old, y) for f in (contenders.ours, contenders.torchcp)),
    )
    ours, theirs = (partial(lambda predict: list(map(predict, single)), each) for each in fitted)
    yield from compared("1,000 single RAPS rows", ours, {"TorchCP": theirs}, 15)


def memory(current):
    for n, classes in (50_000, 1000), (1000, 50_257):
        run = job(current, "raps", *halves(n, classes, logits=True), logits=True)
        tracemalloc.start()
        result = run()
        peak = tracemalloc.get_traced_memory()[1] - result.mask.nbytes
        tracemalloc.stop()
        yield f"{classes:,}", f"{peak / 1e6:.1f} MB"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    released, current = import_both()
    print_machine("torch", "puncc", "torchcp")
    print(f"Kernel: {current.kernel_in_use()}")
    print_table(["Work", "Ours", "Beside", "Its time", "Ratio"], rows(released, current))
    print_table(["Classes", "Working memory"], memory(current))
