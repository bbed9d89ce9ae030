"""Memory, and the work of one step, follow the size of the job. Times are in the benchmarks."""

import pickle
import tracemalloc

import numpy as np
import polars as pl
import pytest

import oracle
from conformal import (
    Calibrator,
    ConformalWarning,
    Intervals,
    OnlineCalibrator,
    RiskCalibrator,
    evaluate,
)
from problems import assert_same, problem


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("wrap", [list, pl.Series, lambda texts: [[text, 1] for text in texts]])
@pytest.mark.filterwarnings("ignore::conformal.ConformalWarning")
def test_one_long_string_costs_its_own_length(wrap, rng):
    (probs, y), texts = problem("aps", rng, 1000), ["x" * 20_000, *map(str, range(999))]
    more = {"groups": wrap(texts), "ids": wrap(texts) if wrap is pl.Series else texts}
    calibrator = Calibrator("aps", classes=texts[:5])

    def work():
        return calibrator.fit(probs, [texts[k] for k in y], **more).predict(probs, **more).decide()

    assert peak(work) < 4e6  # padded, the strings alone take 80 MB


@pytest.mark.parametrize("weighted", [False, True])
def test_many_groups_times_many_classes(weighted, rng):
    probs, y = problem("lac", rng, 4000, classes=600)
    groups = np.r_[np.zeros(1000, int), np.arange(1, 3001)]
    y[:1000] %= 5
    more = {"groups": groups} | ({"weights": np.ones(4000)} if weighted else {})
    calibrator = Calibrator("lac", class_conditional=True)
    with pytest.warns(ConformalWarning, match="1800595 of 1800600 .*class 5 in group 0 has 0"):
        assert peak(lambda: calibrator.fit(probs, y, **more)) < 8e6  # one dense table takes 14 MB
    new = {name: values[990:1010] for name, values in more.items()}
    sets = pickle.loads(pickle.dumps(calibrator.predict(probs[:20], **new)))
    expected = np.ones((20, 600), bool)
    for label in range(5):
        threshold = oracle.quantile(calibrator.scores_[:1000][y[:1000] == label], 0.1)
        expected[:10, label] = 1 - probs[:10, label] <= threshold
    np.testing.assert_array_equal(sets.mask, expected)
    np.testing.assert_array_equal(calibrator.p_values(probs[:20], **new) > 0.1, expected)
    assert evaluate(sets, y[:20]).consistent


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("difference", {"delta": 0.1}),
        ("lac", {"class_conditional": True}),
        ("lac", {"class_alpha": {0: 5e-5}, "fallback": "marginal"}),
    ],
)
@pytest.mark.parametrize("grouped", [False, True])
def test_single_rows_between_predictions(name, options, grouped, rng):
    y_pred, y = problem(name, rng, 60_040, tied=True)
    groups = np.arange(len(y)) % 3

    def rows(part):
        return {"groups": groups[part]} if grouped else {}

    def step(row):
        calibrator.partial_fit(y_pred[[row]], y[[row]], **rows([row]))
        return calibrator.predict(y_pred[:50], **rows(slice(50)))

    calibrator = Calibrator(name, **options).fit(y_pred[:60_000], y[:60_000], **rows(slice(60_000)))
    step(60_000)
    assert (
        peak(lambda: [step(row) for row in range(60_001, 60_039)]) < 200_000
    )  # the scores take 480 kB
    whole, found = Calibrator(name, **options).fit(y_pred, y, **rows(slice(None))), step(60_039)
    assert_same(found, whole.predict(y_pred[:50], **rows(slice(50))))
    assert repr(calibrator.threshold_) == repr(whole.threshold_)
    p_values = [
        each.p_values(y_pred[:50], y[:50], **rows(slice(50))) for each in (calibrator, whole)
    ]
    np.testing.assert_array_equal(*p_values)
    np.testing.assert_array_equal(calibrator.scores_, whole.scores_)


def test_recent_rows_move_the_threshold_exactly(rng):
    scores = np.r_[rng.random(5000), rng.choice([0, 0.9, 2], 200) + rng.random(200) / 50]
    calibrator = Calibrator("absolute_difference").fit(np.zeros(5000), scores[:5000])
    for n in range(5001, 5201):
        threshold = calibrator.partial_fit([0], scores[n - 1 : n]).threshold_
        assert threshold == np.sort(scores[:n])[oracle.rank(n, 0.1) - 1]


def test_a_step_does_not_copy_what_came_before(rng):
    images = rng.random((150, 64, 64))
    risk = RiskCalibrator().fit(images, images > 0.2)
    assert peak(lambda: risk.partial_fit(images[:1], images[:1] > 0.2)) < 1e6  # they take 8 MB

    y = rng.normal(size=100_000)
    for options in {"method": "aci"}, {"method": "pid", "window": 100_000}:
        stream = OnlineCalibrator("absolute_difference", **options).fit(0 * y, y)
        assert peak(lambda stream=stream: stream.update([0], [1]).predict([0])) < 1e5

    stream = OnlineCalibrator("absolute_difference").update(
        np.zeros(9000), y[:9000], groups=np.arange(9000)
    )
    assert peak(lambda: stream.update([0], [1], groups=[-1]).predict([0], groups=[-1])) < 5e4

    intervals = Intervals(y, y)
    assert peak(lambda: (intervals[5], intervals[[-1, 2]], next(iter(intervals)))) < 5e4
