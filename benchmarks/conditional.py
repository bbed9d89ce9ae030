"""ConditionalCalibrator beside MAPIE, with 2,000 calibration rows and 10 continuous features."""

import time

import numpy as np
from mapie.conditional_conformal_prediction import ConditionalSplitConformalRegressor
from sklearn.dummy import DummyRegressor

from common import duration, print_machine, print_table
from conformal import ConditionalCalibrator

N_NEW = 300


def ours(X, y):
    fitted = ConditionalCalibrator("absolute_difference").fit(0 * y, y, features=X)
    return lambda new: fitted.predict(np.zeros(len(new)), features=new).upper


def mapie(X, y):
    zero = DummyRegressor(strategy="constant", constant=0).fit(X, y)
    fitted = ConditionalSplitConformalRegressor(lambda X: np.c_[np.ones(len(X)), X], zero, 0.9)
    fitted.conformalize(X, y)
    return lambda new: fitted.predict_interval(new)[1][:, 1, 0]


def run(fit, X, y, new):
    start = time.perf_counter()
    upper = fit(X, y)(new)
    return (time.perf_counter() - start) / len(new), upper


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X, new = rng.uniform(size=(2000, 10)), rng.uniform(size=(N_NEW, 10))
    y = (1 + 3 * X[:, 0]) * rng.normal(size=2000)
    for fit in ours, mapie:
        run(fit, X[:300], y[:300], new[:2])
    (own, upper), (peer, expected) = (run(fit, X, y, new) for fit in (ours, mapie))
    print_machine("mapie")
    row = (
        duration(own),
        duration(peer),
        f"{peer / own:.1f}",
        f"{np.abs(upper - expected).max():.0e}",
    )
    print_table(["conformal", "MAPIE", "Ratio", "Largest difference"], [row])
