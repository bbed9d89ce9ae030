"""Arguments that go with the rows stay with them when a batch is cut into blocks."""

import itertools

import numpy as np
import pytest

from conformal import Calibrator, CrossCalibrator, OnlineCalibrator
from problems import assert_same, problem

N = 330
SUBSETS = [s for k in (1, 2, 3) for s in itertools.combinations(("groups", "weights", "ids"), k)]


@pytest.fixture
def per_row(rng):
    return {
        "groups": rng.choice(["a", "b", "c"], N),
        "weights": rng.uniform(0.2, 5, N),
        "ids": rng.permutation(10 * N)[:N],
    }


@pytest.fixture
def in_small_blocks(monkeypatch):
    """Return the result of some work in one block, and in blocks of a few rows."""

    def run(work):
        whole = work()
        monkeypatch.setattr("conformal._arrays.BLOCK_BYTES", 7 * 40)
        return whole, work()

    return run


@pytest.mark.parametrize("name", ["raps", "user_jittered", "difference", "user_log_ratio"])
@pytest.mark.parametrize("given", SUBSETS, ids="+".join)
def test_split(name, given, per_row, in_small_blocks, rng):
    y_pred, y = problem(name, rng, N)
    more = {key: per_row[key] for key in given}

    def work():
        calibrator = Calibrator(name, 0.3).fit(y_pred, y, **more)
        p_values = calibrator.p_values(y_pred, y, **more)
        return calibrator.predict(y_pred, **more), calibrator.scores_, p_values

    whole, cut = in_small_blocks(work)
    assert_same(cut[0], whole[0])
    np.testing.assert_array_equal(cut[1], whole[1])
    np.testing.assert_array_equal(cut[2], whole[2])


def test_online(per_row, in_small_blocks, rng):
    probs, y = problem("raps", rng, N)
    more = {"groups": per_row["groups"], "ids": per_row["ids"]}

    def work():
        calibrator = OnlineCalibrator("raps", step=0.002).fit(probs, y, **more)
        return calibrator.update(probs, y[::-1], **more).predict(probs, **more)

    assert_same(*in_small_blocks(work))


def test_cross(per_row, in_small_blocks, rng):
    (probs, y), ids = problem("raps", rng, N), per_row["ids"]

    def work():
        calibrator = CrossCalibrator("raps").fit(probs, y, folds=np.arange(N) % 2, ids=ids)
        return calibrator.predict([probs, probs[::-1]], ids=ids)

    assert_same(*in_small_blocks(work))


def test_each_group_is_covered_in_a_batch_of_many_real_blocks(rng):
    n = 700_000
    hard = np.arange(n) >= 600_000
    y, y_new = rng.normal(size=(2, n)) * np.where(hard, 10, 1)
    calibrator = Calibrator("absolute_difference").fit(np.zeros(n), y, groups=hard)
    covered = calibrator.predict(np.zeros(n), groups=hard).contains(y_new)
    for rows in hard, ~hard:
        assert covered[rows].mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.18 / rows.sum()))
