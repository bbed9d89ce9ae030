"""Selection with rare positives, probabilities of many classes, and risk bounds, beside MAPIE."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from mapie.risk_control.methods import get_r_hat_plus
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict

from common import print_machine, print_table
from conformal import Selector, VennAbers, control_risk

VEHICLES = [8, 13, 48, 58, 90, 41, 69, 81, 85, 89]


def selection_jobs(folder):
    with np.load(folder / "cifar100.npz") as data:
        probs, y = data["probs"].astype(float), data["labels"]
    yield "CIFAR-100, vehicles", probs[:, VEHICLES].sum(axis=1).clip(max=1), np.isin(y, VEHICLES)
    yield "CIFAR-100, the top label is right", probs.max(axis=1), probs.argmax(axis=1) == y
    for name in "cardio", "satellite":
        with np.load(folder / f"{name}.npz") as data:
            X, y = data["X"], data["is_outlier"].astype(bool).ravel()
        order = np.random.default_rng(0).permutation(len(y))
        model = HistGradientBoostingClassifier(random_state=0)
        probs = cross_val_predict(model, X[order], y[order], method="predict_proba")
        yield name, probs[:, 1], y[order]


def by_mapie(x, y, new):
    peer = BinaryClassificationController(lambda x: np.c_[1 - x, x], "precision", 0.9)
    threshold = peer.calibrate(x, y).best_predict_param
    return new >= (np.inf if threshold is None else threshold)


def selection(folder):
    for name, x, y in selection_jobs(folder):
        for n in 500, 2000:
            rng, runs = np.random.default_rng(0), []
            for old in rng.integers(len(x), size=(200, n)):
                ours = Selector(precision=0.9).fit(x[old], y[old]).predict(x)
                is_short = ours.any() and y[ours].mean() < 0.9
                runs.append([ours[y].mean(), by_mapie(x[old], y[old], x)[y].mean(), is_short])
            ours, theirs, short = np.mean(runs, axis=0)
            yield name, f"{y.mean():.0%}", f"{n:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{short:.1%}"


def calibration_error(probs, y):
    top = probs.max(axis=1)
    gaps = np.bincount((15 * top).astype(int).clip(max=14), (probs.argmax(axis=1) == y) - top)
    return np.abs(gaps).sum() / len(y)


def probabilities(folder):
    for name in "cifar100", "portal_species":
        with np.load(folder / f"{name}.npz") as data:
            probs, y = data["probs"].astype(float), data["labels"]
        probs /= probs.sum(axis=1, keepdims=True)
        for n in 500, 1500, 5000:
            runs = []
            for seed in range(20):
                order = np.random.default_rng(seed).permutation(len(y))
                old, new = order[:n], order[5000:10_000]
                ours = VennAbers().fit(probs[old], y[old]).predict(probs[new]).probability
                pair, labels = (probs[new], ours), np.arange(probs.shape[1])
                errors = [calibration_error(each, y[new]) for each in pair]
                runs.append(errors + [log_loss(y[new], each, labels=labels) for each in pair])
            yield name, f"{n:,}", *(f"{value:.3f}" for value in np.mean(runs, axis=0))


def risk_bounds():
    """An entry is lost if its uniform draw is below the setting, which is thus the risk."""
    settings, rng = np.linspace(0.2, 0, 201), np.random.default_rng(0)
    for n_entries in 1, 4, 20:
        risks = []
        for _ in range(300):
            losses = (rng.random((200, n_entries, 1)) < settings).mean(axis=1)
            bounds = ["hoeffding-bentkus", "betting", "binomial"][: 3 if n_entries == 1 else 2]
            found = {
                bound: control_risk(losses, settings=settings, method="rcps", bound=bound).value
                for bound in bounds
            }
            upper = get_r_hat_plus(losses[:, ::-1], settings[::-1], "rcps", "wsr", 0.1, 0.25)[1]
            found["MAPIE"] = settings[::-1][np.logical_and.accumulate(upper <= 0.1)].max(initial=0)
            risks.append(found)
        for name, own in pd.DataFrame(risks).items():
            yield n_entries, name, f"{own.mean():.3f}", f"{(own > 0.1 + 1e-9).mean():.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    warnings.simplefilter("ignore")
    print_machine("mapie")
    header = ["Data", "Positives", "Rows", "Recall", "MAPIE's", "Runs below 0.9"]
    print_table(header, selection(folder))
    header = ["Data", "Rows", "Error before", "After", "Log loss before", "After"]
    print_table(header, probabilities(folder))
    print_table(["Entries a row", "Bound", "True risk", "Runs above 0.1"], risk_bounds())
