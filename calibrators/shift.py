"""Keep coverage under covariate shift, with weights that a classifier estimates."""

import numpy as np

from conformal import Calibrator
from conformal.sklearn import shift_weights

rng = np.random.default_rng(0)
x_old, x_new = rng.normal(0, 1, 4000), rng.normal(0.8, 1, 4000)
y_old, y_new = rng.normal(0, np.exp([x_old, x_new]))
w_old, w_new = shift_weights(x_old, x_new, random_state=0)
y_pred = np.zeros(4000)

plain = Calibrator("absolute_difference").fit(y_pred, y_old).predict(y_pred)
calibrator = Calibrator("absolute_difference").fit(y_pred, y_old, weights=w_old)
weighted = calibrator.predict(y_pred, weights=w_new)
print(f"plain {plain.contains(y_new).mean():.3f}, weighted {weighted.contains(y_new).mean():.3f}")
print(f"the 4000 rows are worth {calibrator.effective_n_:.0f}")
