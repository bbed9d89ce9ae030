"""Flag sevens among other digits, with an isolation forest that has seen none."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import IsolationForest

from conformal import OutlierDetector

X, y = load_digits(return_X_y=True)
normal = np.random.default_rng(0).permutation(X[np.isin(y, [0, 3, 6, 8])])
train, held_out, new = np.split(normal, [200, 550])
model = IsolationForest(random_state=0).fit(train)
detector = OutlierDetector(alpha=0.05, outliers="low").fit(model.score_samples(held_out))

scores = model.score_samples(np.r_[new, X[y == 7]])
for fdr in None, 0.1:
    wrong, right = np.split(detector.predict(scores, fdr=fdr), [len(new)])
    print(f"fdr={fdr}: flags {right.mean():.0%} of the sevens, and {wrong.mean():.1%} of the rest")
