"""Hourly electricity demand with a level shift added midway: online beside split calibration."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from common import print_table
from conformal import Calibrator, OnlineCalibrator

WEEK = 168


def rows(folder, shift):
    table = pd.read_csv(folder / "electricity.csv", index_col=0, parse_dates=True)
    y, heat = table["Demand"].to_numpy(copy=True), table["Temperature"].to_numpy()
    X = np.column_stack([np.eye(24)[table.index.hour], table.index.day_of_week > 4, heat, heat**2])
    train, warm, stream = slice(WEEK), slice(WEEK, 2 * WEEK), slice(2 * WEEK, None)
    y[(2 * WEEK + len(y)) // 2 :] += shift * y.std()
    y_pred = LinearRegression().fit(X[train], y[train]).predict(X)
    calibrators = {"split": Calibrator("absolute_difference")}
    for method in "aci", "dtaci", "pid":
        calibrators[method] = OnlineCalibrator("absolute_difference", method=method)
    for name, calibrator in calibrators.items():
        calibrator.fit(y_pred[warm], y[warm])
        steps = []
        for prediction, value in zip(y_pred[stream, None], y[stream, None], strict=True):
            interval = calibrator.predict(prediction)
            steps.append([interval.contains(value)[0], interval.width[0]])
            if name != "split":
                calibrator.update(prediction, value, issued=interval)
        covered, width = np.transpose(steps)
        after, infinite = covered[len(covered) // 2 :].mean(), np.isinf(width).mean()
        yield (
            shift,
            name,
            f"{covered.mean():.3f}",
            f"{after:.3f}",
            f"{infinite:.1%}",
            f"{np.median(width):.2f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with electricity.csv")
    folder = parser.parse_args().data
    header = ["Shift, in sd", "Method", "Coverage", "After the shift", "Infinite", "Median width"]
    print_table(header, (row for shift in (1, 2, 5) for row in rows(folder, shift)))
