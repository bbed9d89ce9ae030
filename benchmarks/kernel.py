"""This checkout beside release 0.2, in one run. Both must give the same bits.

It takes that release from the git history and builds its kernel, so run it in a clone.
"""

import io
import multiprocessing
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np
from sklearn.datasets import make_friedman1

from common import duration, imagenet_like, median_time, print_machine, print_table

RELEASE = "0ef7354"
ROOT = Path(__file__).parents[1]


def build_release(folder):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder / "source", filter="data")
    install = ["pip", "install", "-q", "--no-deps", "--target", folder / "built", folder / "source"]
    subprocess.check_call([sys.executable, "-m", *install])
    return folder / "built"


def use(path):
    """The two share a name, so each is imported in a process of its own."""
    warnings.simplefilter("ignore")
    sys.path.insert(0, str(path))
    import conformal

    assert Path(conformal.__file__).is_relative_to(path)
    assert conformal.kernel_in_use() != "numpy"


def sets(n, classes, logits):
    from conformal import Calibrator

    probs, y = imagenet_like(n, classes)
    old, new = np.split(np.log(probs) if logits else probs, 2)
    return lambda: Calibrator("raps", logits=logits).fit(old, y[: n // 2]).predict(new)


def residuals():
    from conformal import Calibrator

    old, y, new = np.random.default_rng(0).normal(size=(3, 1_000_000))
    return lambda: Calibrator("absolute_difference").fit(old, y).predict(new)


@cache
def fitted_learner():
    from conformal.sklearn import LearnedCalibrator

    X, y = make_friedman1(14_000, noise=1, random_state=0)
    point = 10 * X[:, 3] + 5 * X[:, 4]
    calibrator = LearnedCalibrator(random_state=0).fit(point[:4000], y[:4000], features=X[:4000])
    return calibrator, point[4000:], X[4000:]


def learned(n):
    calibrator, point, X = fitted_learner()
    return lambda: calibrator.predict(point[:n], features=X[:n])


WORK = {
    "RAPS from probabilities": (sets, 50_000, 1000, False),
    "RAPS from logits": (sets, 50_000, 1000, True),
    "RAPS from logits, 500 + 500 rows of 50,257 classes": (sets, 1000, 50_257, True),
    "Absolute residuals": (residuals,),
    "`LearnedCalibrator.predict`, one row": (learned, 1),
    "`LearnedCalibrator.predict`, 10,000 rows": (learned, 10_000),
}


@cache
def job(name):
    prepare, *arguments = WORK[name]
    return prepare(*arguments)


def seconds(name):
    return median_time(job(name), 3)[0]


def digest(name):
    return sha256(np.ascontiguousarray(job(name)())).hexdigest()


def pickled_size():
    return len(pickle.dumps(fitted_learner()[0]))


def rows(workers):
    for name in WORK:
        digests = {worker.submit(digest, name).result() for worker in workers}
        turns = [[worker.submit(seconds, name).result() for worker in workers] for _ in range(7)]
        now, then = np.median(turns, axis=0)
        yield name, duration(now), duration(then), f"{then / now:.2f}", len(digests) == 1


if __name__ == "__main__":
    print_machine("scikit-learn")
    os.environ.setdefault("OMP_NUM_THREADS", str(os.cpu_count()))  # a worker's default is one
    with tempfile.TemporaryDirectory() as folder:
        spawn = multiprocessing.get_context("spawn")
        workers = [
            ProcessPoolExecutor(1, spawn, use, (path,))
            for path in (ROOT, build_release(Path(folder)))
        ]
        print_table(["Work", "Time", "Release 0.2", "Ratio", "Same bits"], rows(workers))
        now, then = (worker.submit(pickled_size).result() / 1e6 for worker in workers)
        print(f"\nThe pickle of that LearnedCalibrator has {now:.1f} MB, and had {then:.1f} MB.")
