import math

import numpy as np
import pytest

from conformal.calibrators._online import window
from conformal.calibrators._online.window import Window


@pytest.mark.parametrize("capacity", [None, 1, 70, 300])
def test_it_is_a_list_that_forgets(capacity, rng, monkeypatch):
    monkeypatch.setattr(window, "_CHUNK", 4)
    latest, values, history = Window(capacity), [], []
    for size in rng.choice([0, 1, 1, 1, 2, 40], 200):
        new = rng.choice([-math.inf, math.inf, *range(20)], size).tolist()
        latest, values = latest.extended(new), [*values, *new][-(capacity or 0) :]
        history.append((latest, values))
    for latest, values in history:  # the earlier windows have not changed
        assert list(latest) == values
        ranks = np.linspace(1, len(values), min(len(values), 9)).astype(int)
        assert [latest.of_rank(rank) for rank in ranks] == [sorted(values)[r - 1] for r in ranks]
        finite = [value for value in values if math.isfinite(value)]
        assert latest.finite_range() == ((min(finite), max(finite)) if finite else None)
