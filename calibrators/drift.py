"""A camera gets noisy. Notice it, with labels and without."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from conformal import DriftMonitor, plots

rng = np.random.default_rng(0)
X, y = load_digits(return_X_y=True)
train, old, new = np.split(rng.permutation(len(y)), [300, 800])
X[new[600:]] += rng.normal(0, 6, X[new[600:]].shape)
probs = LogisticRegression().fit(X[train] / 16, y[train]).predict_proba(X / 16)

labelled = DriftMonitor("lac").fit(probs[old], y[old]).update(probs[new], y[new])
unlabelled = DriftMonitor().fit(X[old].std(axis=1)).update(X[new].std(axis=1))  # the contrast
print(f"The change is at row 600; the alarms at {labelled.alarm_at_} and {unlabelled.alarm_at_}.")
plots.drift(labelled).figure.savefig("drift.png")
