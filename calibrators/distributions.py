"""Choose stock levels from predictive distributions, and compare two scores by CRPS."""

import numpy as np

from conformal import Calibrator

rng = np.random.default_rng(0)
forecast = rng.uniform(10, 200, 4000)
demand = forecast * rng.lognormal(0, 0.25, 4000)
old, new = slice(2000), slice(2000, None)

for score in "difference", "log_difference":
    calibrator = Calibrator(score).fit(forecast[old], demand[old])
    distributions = calibrator.predict_distribution(forecast[new])
    enough = np.mean(demand[new] <= distributions.quantile(0.95))
    print(
        f"{score:15} enough stock {enough:.3f}, CRPS {distributions.crps(demand[new]).mean():.2f}"
    )
