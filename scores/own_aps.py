"""APS from the public API alone: one formula, with the speed and exactness of the built-in."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from conformal import Calibrator, register_score
from conformal.scores import RankedScore, check_score


@register_score("my_aps")
class MyAPS(RankedScore):
    @property
    def randomized(self):
        return True

    def score_standing(self, standing, u):
        return standing.mass + u * standing.p


if __name__ == "__main__":
    check_score("my_aps")

    X, y = load_digits(return_X_y=True)
    train, held_out, test = np.split(np.random.default_rng(0).permutation(len(y)), [150, 950])
    probs = LogisticRegression(max_iter=1000).fit(X[train] / 16, y[train]).predict_proba(X / 16)
    for score in "aps", "my_aps":
        sets = Calibrator(score).fit(probs[held_out], y[held_out]).predict(probs[test])
        print(
            f"{score}: coverage {sets.contains(y[test]).mean():.3f}, size {sets.sizes.mean():.2f}"
        )
