"""LearnedCalibrator beside the peers' recipes for a point model, on the same calibration rows."""

import argparse
import logging
import time
from functools import partial
from pathlib import Path

import crepes
import numpy as np
import pandas as pd
from crepes.extras import DifficultyEstimator, binning
from joblib import Parallel, delayed
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

from common import duration, print_machine, print_table
from conformal import Intervals, metrics
from conformal.sklearn import LearnedCalibrator

# The default learner was chosen on the first group. Each table has its target's column.
TABLES = {
    "design": {"concrete.csv": -1, "community.csv.gz": 0, "bike.csv.gz": 0, "protein.csv": 0},
    "held out": {"MedExp.csv.gz": 0, "credit_data.csv.gz": 9},
}


def learned(model, train, held_out, new, seed):
    X, y = held_out
    fitted = LearnedCalibrator(random_state=seed).fit(model.predict(X), y, features=X)
    return np.asarray(fitted.predict(model.predict(new), features=new))


def absolute(model, train, held_out, new, seed):
    return SplitConformalRegressor(model).conformalize(*held_out).predict_interval(new)[1][..., 0]


def normalised(model, train, held_out, new, seed):
    booster = HistGradientBoostingRegressor(random_state=seed)
    score = ResidualNormalisedScore(booster, split_size=0.5, random_state=seed)
    fitted = SplitConformalRegressor(model, conformity_score=score).conformalize(*held_out)
    return fitted.predict_interval(new)[1][..., 0]


def neighbours(model, train, held_out, new, seed):
    (X, y), difficulty = held_out, DifficultyEstimator().fit(train[0], y=train[1], scaler=True)
    fitted = crepes.ConformalRegressor().fit(y - model.predict(X), sigmas=difficulty.apply(X))
    return fitted.predict_int(model.predict(new), sigmas=difficulty.apply(new), confidence=0.9)


def mondrian(model, train, held_out, new, seed):
    old, point = model.predict(held_out[0]), model.predict(new)
    bins, edges = binning(old, bins=10, seed=seed)
    fitted = crepes.ConformalRegressor().fit(held_out[1] - old, bins=bins)
    return fitted.predict_int(point, bins=binning(point, bins=edges), confidence=0.9)


def quantiles(model, train, held_out, new, seed):
    booster = HistGradientBoostingRegressor(loss="quantile", quantile=0.5, random_state=seed)
    fitted = ConformalizedQuantileRegressor(booster, 0.9).fit(*train).conformalize(*held_out)
    return fitted.predict_interval(new)[1][..., 0]


def predictive_system(model, train, held_out, new, seed, *, scaled):
    (X, y), point = held_out, model.predict(new)
    old, sigmas = model.predict(X), (None, None)
    if scaled:
        difficulty = DifficultyEstimator().fit(train[0], y=train[1], scaler=True)
        sigmas = difficulty.apply(X), difficulty.apply(new)
    bins, edges = binning(old, bins=5 if scaled else 10, seed=seed)
    fitted = crepes.ConformalPredictiveSystem().fit(y - old, sigmas=sigmas[0], bins=bins)
    return fitted.predict_int(point, sigmas[1], binning(point, bins=edges), confidence=0.9)


RECIPES = {
    "`LearnedCalibrator`": learned,
    "Absolute residuals": absolute,
    "MAPIE, normalised": normalised,
    "crepes, k-NN": neighbours,
    "crepes, bins": mondrian,
    "MAPIE, CQR": quantiles,
    "crepes, predictive system in bins": partial(predictive_system, scaled=False),
    "crepes, predictive system with k-NN": partial(predictive_system, scaled=True),
}


def one_split(X, y, seed):
    logging.disable(logging.INFO)
    order = np.random.default_rng(seed).permutation(len(y))
    parts = np.split(order, [len(y) * 2 // 5, len(y) * 4 // 5])
    train, held_out, (new, truth) = ((X[rows], y[rows]) for rows in parts)
    model, figures = HistGradientBoostingRegressor(random_state=seed).fit(*train), []
    for recipe in RECIPES.values():
        start = time.perf_counter()
        result = Intervals(*recipe(model, train, held_out, new, seed).T, alpha=0.1)
        seconds, slab = time.perf_counter() - start, metrics.worst_slab(result, truth, new)
        figures.append(
            [metrics.interval_score(result, truth), metrics.coverage(result, truth), slab, seconds]
        )
    return figures


def read(path, column):
    """Every method gets the same numbers: one-hot categories, and medians in the gaps."""
    table = pd.read_csv(path)
    table = table.dropna(subset=table.columns[column])
    y, X = table.pop(table.columns[column]), pd.get_dummies(table, dtype=float)
    return X.fillna(X.median()).to_numpy(float), y.to_numpy(float)


def rows(folder, tables, n_splits, ratios):
    for file, column in tables.items():
        X, y = read(folder / file, column)
        jobs = (delayed(one_split)(X, y, seed) for seed in range(n_splits))
        means = np.mean(Parallel(-1)(jobs), axis=0)
        ratios.append(means[0, 0] / [means[1:, 0].min(), means[1, 0]])
        for name, (winkler, coverage, slab, seconds) in zip(RECIPES, means, strict=True):
            figures = f"{winkler:.4g}", f"{coverage:.3f}", f"{slab:.3f}", duration(seconds)
            yield file.split(".")[0], name, *figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the tables")
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    print_machine("scikit-learn", "mapie", "crepes")
    header = ["Table", "Method", "Winkler", "Coverage", "Worst slab", "Time"]
    for group, tables in TABLES.items():
        print_table(header, rows(arguments.data, tables, arguments.splits, ratios := []))
        of_best, of_absolute = np.exp(np.log(ratios).mean(axis=0))
        print(f"\n{group}: {of_best:.3f} of the best peer, {of_absolute:.3f} of plain residuals.")
