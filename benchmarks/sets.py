"""Set sizes and class coverage on CIFAR-100, and ordered sets on graded spine scans."""

import argparse
import warnings
from pathlib import Path

import numpy as np

from common import print_machine, print_table
from conformal import Calibrator, metrics

WAYS = {"plain": False, "by class": True, "clustered": "clustered"}


def cifar(folder, n_splits):
    with np.load(folder / "cifar100.npz") as data:
        probs, y = data["probs"], data["labels"]
    for n in 500, 1000, 5000:
        for name, way in WAYS.items():
            for fallback in (None, "pooled") if way else (None,):
                calibrator = Calibrator("lac", class_conditional=way, fallback=fallback)
                sizes, by_class = [], np.zeros((100, 2))
                for seed in range(n_splits):
                    order = np.random.default_rng(seed).permutation(len(y))
                    old, new = order[:n], order[5000:]
                    sets = calibrator.fit(probs[old], y[old]).predict(probs[new])
                    sizes.append(metrics.mean_size(sets))
                    by_class += list(metrics.coverage_by_class(sets, y[new]).values())
                overall, worst = np.divide(*by_class.sum(axis=0)), np.divide(*by_class.T).min()
                yield (
                    f"{n:,}",
                    name,
                    fallback or "",
                    f"{np.mean(sizes):.2f}",
                    f"{overall:.3f}",
                    f"{worst:.3f}",
                )


def lumbar(folder, n_splits):
    with np.load(folder / "lumbar.npz") as data:
        probs, y, patient = data["probs"], data["labels"], data["patient"]
    for score in "lac", "aps", "ordinal":
        figures = []
        for seed in range(n_splits):
            old = (np.random.default_rng(seed).random(patient.max() + 1) < 0.5)[patient]
            sets = Calibrator(score, 0.05).fit(probs[old], y[old]).predict(probs[~old])
            n_ranges = (np.diff(sets.mask.astype(int), prepend=0) == 1).sum(axis=1)
            figures.append(
                [metrics.coverage(sets, y[~old]), metrics.mean_size(sets), (n_ranges > 1).mean()]
            )
        coverage, size, gaps = np.mean(figures, axis=0)
        yield score, f"{coverage:.3f}", f"{size:.2f}", f"{gaps:.2%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the two files")
    parser.add_argument("--splits", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print_machine()
    header = [
        "Calibration rows",
        "Thresholds",
        "`fallback`",
        "Mean size",
        "Coverage",
        "Worst class",
    ]
    print_table(header, cifar(arguments.data, arguments.splits))
    print_table(
        ["Score", "Coverage", "Mean size", "Sets with a gap"],
        lumbar(arguments.data, arguments.splits),
    )
