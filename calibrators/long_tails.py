"""Thirty classes, the rarest a hundred times rarer than the commonest."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from conformal import Calibrator

shares = np.geomspace(100, 1, 30) / np.geomspace(100, 1, 30).sum()
X, y = make_classification(
    20_000, n_informative=12, n_classes=30, n_clusters_per_class=1, weights=shares, random_state=0
)
train, held_out, new = np.split(np.arange(len(y)), [5000, 8000])
probs = LogisticRegression(max_iter=300).fit(X[train], y[train]).predict_proba(X)

for name, calibrator in {
    "plain": Calibrator("lac"),
    "balanced": Calibrator("lac", class_weights="balanced"),
    "balanced, with pas": Calibrator(
        {"name": "pas", "prior": np.bincount(y[train])}, class_weights="balanced"
    ),
}.items():
    report = calibrator.fit(probs[held_out], y[held_out]).evaluate(probs[new], y[new])
    over_classes = np.mean([part.rate for part in report.by_class.values()])
    print(f"{name}: {over_classes:.0%} covered over the classes, {report.mean_size:.1f} labels")
