"""One file of operations is all that an array library needs. PyTorch's is made to prove it."""

import numpy as np
import pytest
import torch

from conformal import Calibrator, get_score
from conformal._backends.torch import Torch
from problems import BUILT_IN, CLASSIFICATION, arrays, problem


@pytest.fixture(autouse=True)
def _tensors_stay_in_torch(monkeypatch):
    monkeypatch.setattr(Torch, "is_resident", lambda self, values: True)


@pytest.mark.parametrize("name", BUILT_IN)
def test_scores_and_results_are_computed_in_it(name, rng):
    y_pred, y = problem(name, rng, 120)
    tensor, per_row = torch.tensor(y_pred), {"groups": np.arange(120) % 2}
    scores = get_score(name)(tensor, y)
    assert isinstance(scores, torch.Tensor)
    np.testing.assert_allclose(scores, get_score(name)(y_pred, y), atol=1e-12)

    options = {"temperature": 2} if name in CLASSIFICATION and name != "lvq_margin" else {}
    expected = Calibrator(name, 0.2, **options).fit(y_pred, y, **per_row).predict(y_pred, **per_row)
    found = Calibrator(name, 0.2, **options).fit(tensor, y, **per_row).predict(tensor, **per_row)
    assert isinstance(getattr(found, found.__match_args__[0]), torch.Tensor)
    np.testing.assert_allclose(arrays(found), arrays(expected), atol=1e-9)


def test_bad_rows_are_refused_in_it():
    with pytest.raises(ValueError, match=r"negative values in 1 of 2 rows \(first: 1\)"):
        Calibrator("lac").fit(torch.tensor([[0.5, 0.5], [-1, 2]]), [0, 1])
