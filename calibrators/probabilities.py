"""Calibrate naive Bayes, which is far too sure of itself."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB

from conformal import VennAbers, plots

X, y = load_digits(return_X_y=True)
train, old, new = np.split(np.random.default_rng(0).permutation(len(y)), 3)
probs = GaussianNB().fit(X[train], y[train]).predict_proba(X)

result = VennAbers().fit(probs[old], y[old]).predict(probs[new])
before, after = log_loss(y[new], probs[new]), log_loss(y[new], result.probability)
print(f"The log loss falls from {before:.2f} to {after:.2f}.", result, sep="\n")
plots.reliability(result, y[new]).figure.savefig("reliability.png")
