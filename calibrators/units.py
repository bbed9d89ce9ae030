"""Tokens of one sentence fail together, so calibrate by sentence."""

import numpy as np

from conformal import Calibrator, evaluate

rng = np.random.default_rng(0)
y = rng.integers(5, size=(2000, 30))
skill = rng.uniform(0, 6, (2000, 1, 1))  # some sentences are hard throughout
logits = rng.normal(size=(2000, 30, 5)) + skill * (y[..., None] == np.arange(5))
y[np.arange(30) >= rng.integers(3, 31, size=(2000, 1))] = -100

for per_unit in "share", "all":
    calibrator = Calibrator("lac", logits=True, class_axis=-1, ignore_label=-100, per_unit=per_unit)
    sets = calibrator.fit(logits[:1000], y[:1000]).predict(logits[1000:])
    covered = sets.contains(y[1000:])  # masked where there is padding
    print(
        f"{per_unit}: {covered.mean(axis=1).mean():.1%} of a sentence's tokens are covered, "
        f"and {covered.all(axis=1).mean():.1%} of sentences wholly"
    )
print(evaluate(sets, y[1000:]))
