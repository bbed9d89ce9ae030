"""Choose which of a model's answers to accept without review."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from conformal import Selector

X, y = load_digits(return_X_y=True)
train, old, new = np.split(np.random.default_rng(0).permutation(len(y)), [60, 1000])
probs = LogisticRegression().fit(X[train] / 16, y[train]).predict_proba(X / 16)
confidence, is_right = probs.max(axis=1), probs.argmax(axis=1) == y

for selector in Selector(recall=0.9), Selector(precision=0.95), Selector(fdr=0.05):
    accepted = selector.fit(confidence[old], is_right[old]).predict(confidence[new])
    precision, recall = is_right[new][accepted].mean(), accepted[is_right[new]].mean()
    print(f"{selector}: precision {precision:.3f}, recall {recall:.3f}")
