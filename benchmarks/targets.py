"""Rare classes, changed class shares, several outputs and censored times, at alpha 0.1.

python benchmarks/targets.py --data DIR
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from common import print_machine, print_table
from conformal import (
    Calibrator,
    ConformalWarning,
    JointCalibrator,
    LabelShiftCalibrator,
    SurvivalCalibrator,
)

N_ROWS = 2000


def classified(folder, name):
    data = np.load(folder / f"{name}.npz")
    return data["probs"].astype(np.float32), data["labels"].astype(int)


def rare_classes(folder, n_splits):
    probs, y = classified(folder, "portal_species")
    pas = {"name": "pas", "prior": np.load(folder / "portal_species.npz")["train_counts"]}
    for name, calibrator in (
        ("`lac`", Calibrator("lac")),
        ("`lac` by class", Calibrator("lac", class_conditional=True)),
        ('`lac`, `"balanced"`', Calibrator("lac", class_weights="balanced")),
        ('`pas`, `"balanced"`', Calibrator(pas, class_weights="balanced")),
    ):
        rng, figures = np.random.default_rng(0), []
        for _ in range(n_splits):
            old, new = np.split(rng.permutation(len(y)), [N_ROWS])
            sets = calibrator.fit(probs[old], y[old]).predict(probs[new])
            by_class = pd.Series(sets.contains(y[new])).groupby(y[new]).mean()
            figures.append([by_class.mean(), sets.contains(y[new]).mean(), sets.sizes.mean()])
        over_classes, over_rows, size = np.mean(figures, axis=0)
        yield name, f"{over_classes:.1%}", f"{over_rows:.1%}", f"{size:.2f}"


def label_shift(folder, name, n_splits, *, is_harder=False):
    """Each class's share is multiplied by a log-normal factor of sd 1.5.

    In the harder case, the rows that the model gets wrong also become twice as common.
    """
    (probs, y), rng, figures = classified(folder, name), np.random.default_rng(0), []
    for _ in range(n_splits):
        old, pool = np.split(rng.permutation(len(y)), [N_ROWS])
        odds = rng.lognormal(0, 1.5, probs.shape[1])[y[pool]]
        odds *= 1 + is_harder * (probs[pool].argmax(axis=1) != y[pool])
        unlabelled, new = rng.choice(pool, (2, N_ROWS), p=odds / odds.sum())
        fitted = [
            LabelShiftCalibrator().fit(probs[old], y[old], unlabelled=probs[unlabelled]),
            Calibrator("lac").fit(probs[old], y[old]),
            Calibrator("lac", class_conditional=True).fit(probs[old], y[old]),
        ]
        sets = [each.predict(probs[new]) for each in fitted]
        figures.append([[s.contains(y[new]).mean(), s.sizes.mean()] for s in sets])
    means, lows = np.mean(figures, axis=0), np.quantile(figures, 0.05, axis=0)
    cells = (f"{m[0]:.1%} ({low[0]:.0%}), {m[1]:.2f}" for m, low in zip(means, lows, strict=True))
    return name + (", harder rows too" if is_harder else ""), *cells


def joint(folder, name, inputs, outputs, n_splits):
    """A ridge regression is trained on 40% of the rows, and 40% calibrate."""
    data, rng, figures = pd.read_csv(folder / f"{name}.csv.gz"), np.random.default_rng(0), []
    X, y = data.filter(regex=inputs).to_numpy(), data[outputs].to_numpy()
    for _ in range(n_splits):
        train, old, new = np.split(rng.permutation(len(y)), [2 * len(y) // 5, 4 * len(y) // 5])
        model = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 2, 7)))
        predicted = model.fit(X[train], y[train]).predict(X)
        kinds = (
            Calibrator("absolute_difference"),
            JointCalibrator(),
            JointCalibrator(shape="ellipsoid"),
        )
        regions = [kind.fit(predicted[old], y[old]).predict(predicted[new]) for kind in kinds]
        inside = [
            each.contains(y[new]).reshape(len(new), -1).all(axis=1).mean() for each in regions
        ]
        figures.append([inside, [each.volume[0] / regions[0].volume[0] for each in regions]])
    coverage, volume = np.mean(figures, axis=0)[0], np.median(figures, axis=0)[1]
    return name, *(f"{c:.1%}, {v:.2f}" for c, v in zip(coverage, volume, strict=True))


def survival(folder, name, time, event, horizon, n_splits):
    """Keep the rows whose fate at the horizon is known, and censor them again at random."""
    data = pd.read_csv(folder / f"{name}.csv.gz")
    data = data[(data[event] == 1) | (data[time] >= horizon)]
    X = np.log1p(data[["age", "meno", "grade", "nodes", "pgr", "er", "hormon"]].to_numpy(float))
    truth, rng, figures = (
        np.minimum(data[time].to_numpy(float), horizon),
        np.random.default_rng(0),
        [],
    )
    for _ in range(n_splits):
        train, old, new = np.array_split(rng.permutation(len(X)), 3)
        model = CoxPHSurvivalAnalysis(1.0).fit(
            X[train], Surv.from_arrays(truth[train] < horizon, truth[train])
        )
        curves = model.predict_survival_function(X, return_array=True)
        predicted = np.where(curves <= 0.9, model.unique_times_, horizon).min(axis=1)
        same_rate = np.full(len(old), 0.7 / horizon)
        # Those whose event is early drop out faster, which the model cannot foresee.
        by_risk = same_rate * np.where(truth[old] < horizon / 2, 4, 0.5)
        by_case = []
        for rates, tells_truth, knows_rates in (
            (1e-12 * same_rate, True, False),
            (same_rate, True, False),
            (same_rate, False, False),
            (by_risk, True, False),
            (by_risk, True, True),
        ):
            ends = rng.exponential(1 / rates)
            seen = np.minimum(truth[old], ends)
            calibrator = SurvivalCalibrator(horizon=horizon).fit(
                predicted[old],
                seen,
                observed=(truth[old] <= ends) | (not tells_truth),
                uncensored_probability=np.exp(-rates * seen) if knows_rates else None,
            )
            bounds = calibrator.predict(predicted[new]).lower
            by_case.append([(truth[new] >= bounds).mean(), bounds.mean()])
        figures.append(by_case)
    coverage, bound = np.mean(figures, axis=0).T
    return name, *(f"{c:.1%}, {b / bound[0]:.2f}" for c, b in zip(coverage, bound, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=200)
    folder, n = (arguments := parser.parse_args()).data, arguments.splits
    warnings.simplefilter("ignore", ConformalWarning)  # of classes with too few rows
    print_machine("scikit-learn", "scikit-survival")
    print_table(["Method", "Over classes", "Over rows", "Labels"], rare_classes(folder, n))
    rows = [label_shift(folder, name, n) for name in ("portal_species", "cifar100", "lumbar")]
    rows.append(label_shift(folder, "lumbar", n, is_harder=True))
    print_table(["Coverage, labels", "`LabelShiftCalibrator`", "Plain", "By class"], rows)
    girths = [f"{part}_gi" for part in ("sho", "che", "wai", "nav", "hip", "thi")]
    rows = [
        joint(folder, "bdims", "^(age|wgt|hgt|sex)$", girths, n),
        joint(folder, "meats", "^x_", ["water", "fat", "protein"], n),
    ]
    print_table(["Coverage, volume", "Bonferroni's box", "Box", "Ellipsoid"], rows)
    rows = [
        survival(folder, "rotterdam", "dtime", "death", 1826, n),
        survival(folder, "gbsg", "rfstime", "status", 1096, n),
    ]
    header = ["Coverage, bound", "No censoring", "At random", "Taken as events"]
    print_table([*header, "By risk, Kaplan-Meier", "By risk, true chances"], rows)
