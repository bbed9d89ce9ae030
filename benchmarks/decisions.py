"""Outliers, calibrated probabilities, drift and shift, beside MAPIE and crepes."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from crepes import ConformalClassifier, martingales
from mapie._venn_abers import VennAbers as MapieVennAbers
from mapie.exchangeability_testing import OnlineMartingaleTest
from sklearn.ensemble import HistGradientBoostingRegressor, IsolationForest
from sklearn.isotonic import IsotonicRegression

from common import duration, median_time, print_machine, print_table
from conformal import Calibrator, DriftMonitor, OutlierDetector, VennAbers
from conformal.sklearn import shift_weights


def means(runs):
    return [f"{value:.3f}" for value in np.mean(runs, axis=0)]


def outliers(folder):
    for name in "cardio", "satellite":
        data, rng, runs = np.load(folder / f"{name}.npz"), np.random.default_rng(0), []
        X, is_outlier = data["X"], data["is_outlier"].astype(bool).ravel()
        for seed in range(100):
            train, old, normal = np.array_split(rng.permutation(np.flatnonzero(~is_outlier)), 3)
            new = np.r_[normal, rng.permutation(np.flatnonzero(is_outlier))[: len(normal) // 4]]
            scores = IsolationForest(random_state=seed).fit(X[train]).score_samples(X)
            detector, truth = OutlierDetector(outliers="low").fit(scores[old]), is_outlier[new]
            flags, found = detector.predict(scores[new]), detector.predict(scores[new], fdr=0.1)
            peer = ConformalClassifier().fit(-scores[old])
            p = peer.predict_p(-scores[new, None], smoothing=False)[:, 0]
            false_share = found[~truth].sum() / max(found.sum(), 1)
            gap = np.abs(p - detector.p_values(scores[new])).max()
            runs.append(
                [flags[~truth].mean(), flags[truth].mean(), false_share, found[truth].mean(), gap]
            )
        yield name, len(old), *means(runs)


def probabilities():
    rng = np.random.default_rng(0)

    def ours(x, y, new):
        result = VennAbers().fit(x, y).predict(new)
        return np.c_[result.lower, result.upper]

    def theirs(x, y, new):
        (peer := MapieVennAbers()).fit(np.c_[1 - x, x], y)
        return peer.predict_proba(np.c_[1 - new, new])[1]

    x, new = rng.random((2, 100_000))
    y, few, probes = rng.random(len(x)) < x**2, (0.2 + 0.6 * x[:200]).round(1), np.arange(21) / 20
    exact = [
        [IsotonicRegression().fit_transform([*few, at], [*y[:200], label])[-1] for label in (0, 1)]
        for at in probes
    ]
    for name, method in ("conformal", ours), ("MAPIE", theirs):
        error = np.abs(method(few, y[:200], probes) - exact).max()
        yield name, duration(median_time(partial(method, x, y, new), 3)[0]), f"{error:.1g}"


def first_alarms(reference, stream, seed, suits_peers):
    """Ours gets the values as they are. The peers get the form in which the change shows best."""
    values = suits_peers(np.r_[reference, stream])
    p = martingales.semi_online_p_values(values, seed)[len(reference) :]
    jumper = OnlineMartingaleTest(test_method="jumper_martingale")
    capitals = {
        "conformal": np.exp(DriftMonitor(seed=seed).fit(reference).update(stream).log_evidence_),
        "crepes, `SimpleJumper`": martingales.SimpleJumper().apply(p),
        "crepes, `SleeperStayer`": martingales.SleeperStayer().apply(p),
        "MAPIE, jumper": np.array([jumper.update_simple_jumper_martingale(one) for one in p]),
    }
    return {name: np.argmax(np.append(c >= 100, True)) for name, c in capitals.items()}


CHANGES = {
    "Mean up by 1 sd": (1, 1, np.positive),
    "Mean up by 0.25 sd": (0.25, 1, np.positive),
    "Twice the sd": (0, 2, np.abs),
    "1.25 times the sd": (0, 1.25, np.abs),
}


def drift():
    rng, columns = np.random.default_rng(0), []
    for mean, spread, suits_peers in CHANGES.values():
        runs = []
        for seed in range(50):
            stream = np.r_[rng.normal(size=5000), rng.normal(mean, spread, 2000)]
            runs.append(first_alarms(rng.normal(size=1000), stream, seed, suits_peers))
        columns.append(pd.DataFrame(runs) - 5000)
    for name in columns[0]:
        delays = (runs[name][runs[name] >= 0].median() + 1 for runs in columns)
        early = sum((runs[name] < 0).sum() for runs in columns)
        yield name, f"{early} of 200", *(f"{d:.0f}" if d <= 2000 else "over 2,000" for d in delays)


def long_streams():
    values = np.random.default_rng(0).normal(size=1_001_000)
    for n in 100_000, 1_000_000:
        job = lambda n=n: DriftMonitor().fit(values[:1000]).update(values[1000 : 1000 + n])  # noqa: E731
        yield f"{n:,}", duration(median_time(job, 1)[0])


def shift(folder):
    table, rng, runs = pd.read_csv(folder / "protein.csv").to_numpy(), np.random.default_rng(0), []
    X, y = table[:, 1:], table[:, 0]
    train, rest = np.split(rng.permutation(len(y)), [10_000])
    y_pred = HistGradientBoostingRegressor(random_state=0).fit(X[train], y[train]).predict(X)
    tilt = np.exp(-np.abs(y_pred - 10) / 2)  # towards the middle, where the model errs most
    for seed in range(20):
        old, pool = np.split(rng.permutation(rest), [2000])
        new, figures = rng.choice(pool, 2000, p=tilt[pool] / tilt[pool].sum()), []
        estimated = [
            shift_weights(Z[old], Z[new], random_state=seed) for Z in (X, np.c_[X, y_pred])
        ]
        for at_fit, at_predict in (None, None), *estimated, (tilt[old], tilt[new]):
            calibrator = Calibrator("absolute_difference").fit(y_pred[old], y[old], weights=at_fit)
            figures.append(
                calibrator.predict(y_pred[new], weights=at_predict).contains(y[new]).mean()
            )
        runs.append(figures)
    yield means(runs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    folder = parser.parse_args().data
    warnings.simplefilter("ignore")
    print_machine("mapie", "crepes")
    header = ["False alarms", "Power", "False discoveries", "Power with `fdr`", "Gap to crepes"]
    print_table(["Data", "Calibration rows", *header], outliers(folder))
    print_table(["Library", "Time", "Largest error"], probabilities())
    print_table(["Monitor", "False alarms", *CHANGES], drift())
    print_table(["Rows", "Time"], long_streams())
    print_table(
        ["No weights", "From the features", "With the prediction too", "The true weights"],
        shift(folder),
    )
