"""Days without a relapse of breast cancer that 90% of patients will reach."""

import numpy as np
from sksurv.datasets import load_gbsg2
from sksurv.linear_model import CoxPHSurvivalAnalysis

from conformal import SurvivalCalibrator

X, y = load_gbsg2()
X = np.log1p(X[["age", "pnodes", "progrec", "tsize"]].to_numpy(float))
train, held_out, new = np.array_split(np.random.default_rng(0).permutation(len(y)), 3)
curves = CoxPHSurvivalAnalysis().fit(X[train], y[train]).predict_survival_function(X)

calibrator = SurvivalCalibrator(horizon=1500).fit(curves[held_out], y[held_out])
print(calibrator.predict(curves[new]))
print(calibrator.evaluate(curves[new], y[new]))
