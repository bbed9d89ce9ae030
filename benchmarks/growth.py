"""Jobs whose cost must grow no faster than they do. Each takes its size."""

import numpy as np

from conformal import Calibrator, Intervals, OnlineCalibrator, RiskCalibrator

Y = np.random.default_rng(0).normal(size=1_000_000)


def add_images(n):
    calibrator, image = RiskCalibrator(), np.random.default_rng(0).random((1, 64, 64))
    for _ in range(n):
        calibrator.partial_fit(image, image > 0.2)
    return calibrator.threshold_


def iterate(n):
    return sum(1 for _ in Intervals(Y[:n], Y[:n]))


def groups_times_classes(n):
    probs, rows = np.full((n, 1000), 0.001, np.float32), np.arange(n)
    return Calibrator("lac", class_conditional=True).fit(probs, rows % 1000, groups=rows // 2)


def add_rows_between_predictions(n):
    calibrator = Calibrator("absolute_difference").fit(np.zeros(100 * n), Y[: 100 * n])
    for y in Y[:n, None]:
        calibrator.partial_fit(0 * y, y).predict(y)


def add_series(n):
    calibrator = OnlineCalibrator("absolute_difference")
    for series, y in enumerate(Y[:n, None]):
        calibrator.update(0 * y, y, groups=[series])


def long_window(n):
    calibrator = OnlineCalibrator("absolute_difference", method="pid", window=10 * n)
    calibrator.fit(np.zeros(10 * n), Y[: 10 * n])
    for y in Y[-n:, None]:
        calibrator.update(0 * y, y)


JOBS = {
    "`RiskCalibrator.partial_fit`, {} images one by one": (add_images, 200),
    "Iterating over {} intervals": (iterate, 20_000),
    "{} rows of 1,000 classes, by class, in groups of two": (groups_times_classes, 5000),
    "{} single rows between predictions, after 100 times as many": (
        add_rows_between_predictions,
        1000,
    ),
    "Adding {} online series one by one": (add_series, 1000),
    "{} PID updates, with a window ten times as long": (long_window, 1000),
}
