"""A rare class becomes common. Unlabelled rows show by how much."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from conformal import Calibrator, LabelShiftCalibrator

rng = np.random.default_rng(0)


def patients(n, shares):
    y = rng.choice(3, n, p=shares)
    return rng.normal(size=(n, 3)) + 1.5 * np.eye(3)[y], np.array(["cold", "flu", "well"])[y]


summer, winter = [0.15, 0.05, 0.8], [0.3, 0.5, 0.2]
model = LogisticRegression().fit(*patients(2000, summer))
(X, y), (X_new, y_new) = patients(3000, summer), patients(2000, winter)
probs, new = model.predict_proba(X), model.predict_proba(X_new)

plain = Calibrator("lac", classes=model.classes_).fit(probs, y)
adapted = LabelShiftCalibrator(classes=model.classes_).fit(probs, y, unlabelled=new)
print("Winter's shares of", adapted.classes_, "seem to be", adapted.shares_.round(2))
print(f"Plain sets cover {plain.evaluate(new, y_new).measured:.0%}.")
print(adapted.evaluate(new, y_new))
