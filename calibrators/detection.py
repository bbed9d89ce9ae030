"""Choose which detections to keep, and enlarge them until they hold the objects."""

import numpy as np

from conformal import DetectionCalibrator, plots

rng = np.random.default_rng(0)


def image():
    """A detector finds most objects roughly, and a few things that are not there."""
    corners = rng.uniform(0, 400, (rng.poisson(3) + 2, 2))
    boxes = np.c_[corners, corners + rng.uniform(40, 120, corners.shape)]
    labels, is_real = rng.integers(3, size=len(boxes)), np.arange(len(boxes)) >= 2
    found = {
        "boxes": boxes + rng.normal(0, 3, boxes.shape),
        "labels": labels,
        "scores": rng.beta(np.where(is_real, 5, 1), 2),
    }
    return found, {"boxes": boxes[is_real], "labels": labels[is_real]}


detections, truths = zip(*(image() for _ in range(501)), strict=True)
calibrator = DetectionCalibrator(alpha=0.1).fit(detections[:500], truths[:500])
print(f"Keep detections from a score of {calibrator.confidence_threshold_:.2f},", end=" ")
print(f"and widen each side by {calibrator.threshold_:.1%} of the box.")

(result,) = calibrator.predict(detections[500:])
plots.boxes(result, truths[500]).figure.savefig("detection.png")
