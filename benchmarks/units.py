"""Real patients, real detections, and the memory that segmentation takes."""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

from common import duration, print_table
from conformal import Calibrator, DetectionCalibrator


def patients(folder):
    data, rng = np.load(folder / "lumbar.npz"), np.random.default_rng(0)
    probs, y, patient = (
        data["probs"],
        data["labels"],
        np.unique(data["patient"], return_inverse=True)[1],
    )
    for name in "rows", "share", "all":
        figures = []
        for _ in range(200):
            old = (rng.permutation(patient.max() + 1) % 2 == 0)[patient]
            calibrator = Calibrator("aps", per_unit="all" if name == "all" else "share")
            calibrator.fit(probs[old], y[old], units=None if name == "rows" else patient[old])
            sets = calibrator.predict(probs[~old])
            shares = pd.Series(sets.contains(y[~old])).groupby(patient[~old]).mean()
            figures.append([shares.mean(), (shares == 1).mean(), sets.sizes.mean()])
        yield name, *(f"{value:.3f}" for value in np.mean(figures, axis=0))


def read_images(path, names):
    table, corners = (
        pd.read_csv(path).rename(columns={"confidence": "scores"}),
        ["x1", "y1", "x2", "y2"],
    )
    return np.array(
        [
            {"boxes": rows[corners].to_numpy(), "labels": rows.label.to_numpy()}
            | {key: rows[key].to_numpy() for key in rows.columns.intersection(["scores"])}
            for rows in (table[table.image == name] for name in names)
        ]
    )


def share_covered(result, truth):
    true, outer = truth["boxes"][:, None], result["outer"]
    inside = (outer[:, :2] <= true[..., :2]) & (true[..., 2:] <= outer[:, 2:])
    return (inside.all(axis=2) & (truth["labels"][:, None] == result["labels"])).any(axis=1).mean()


def objects(folder):
    names = pd.read_csv(folder / "voc_truth.csv.gz").image.unique()
    found, true = (
        read_images(folder / f"voc_{kind}.csv.gz", names) for kind in ("detections", "truth")
    )
    for alpha, missed in (0.4, 0.25), (0.3, 0.2), (0.5, 0.35):
        rng, figures = np.random.default_rng(0), []
        for _ in range(500):
            old, new = np.split(rng.permutation(len(names)), 2)
            try:
                calibrator = DetectionCalibrator(alpha, missed=missed).fit(found[old], true[old])
            except ValueError:
                continue
            shares = list(map(share_covered, calibrator.predict(found[new]), true[new]))
            figures.append(
                [np.mean(shares), calibrator.confidence_threshold_, calibrator.threshold_]
            )
        means = (f"{value:.3f}" for value in np.mean(figures, axis=0))
        yield alpha, missed, f"{1 - len(figures) / 500:.1%}", *means


def segmentation():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((8, 21, 512, 512), np.float32)
    y = rng.integers(21, size=(8, 512, 512), dtype=np.uint8)
    for by_class in False, True:
        calibrator = Calibrator("lac", logits=True, class_axis=1, class_conditional=by_class)
        tracemalloc.start()
        start = time.perf_counter()
        for _ in range(25):
            calibrator.partial_fit(logits, y)
        _ = calibrator.threshold_
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        sizes = logits.nbytes, 25 * 8 * y.size, peak
        yield by_class, *(f"{size / 1e6:.0f} MB" for size in sizes), duration(seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    header = ["Calibrated by", "A patient's share covered", "Patients wholly covered", "Set size"]
    print_table(header, patients(folder))
    header = ["alpha", "missed", "Refused", "Objects covered", "Confidence threshold", "Margin"]
    print_table(header, objects(folder))
    print_table(["By class", "One batch", "The scores", "Peak", "Time"], segmentation())
