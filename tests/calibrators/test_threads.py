"""Any number of threads may predict or save while others add rows."""

import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import conformal
import oracle
from conformal import Calibrator, OnlineCalibrator, RiskCalibrator


@pytest.fixture(autouse=True)
def _switch_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def race(read, *writers):
    """Keep reading until the writers are done, and raise what any thread raised."""
    done = threading.Event()

    def keep_reading():
        while not done.is_set():
            read()

    with ThreadPoolExecutor(len(writers) + 1) as pool:
        reader = pool.submit(keep_reading)
        try:
            for writer in [pool.submit(write) for write in writers]:
                writer.result()
        finally:
            done.set()
        reader.result()


def test_each_result_belongs_to_one_set_of_rows():
    calibrator = Calibrator("absolute_difference").fit(np.zeros(10), np.arange(1, 11))

    def write():
        for start in range(11, 6000, 10):
            calibrator.partial_fit(np.zeros(10), np.arange(start, start + 10))

    def read():
        result = calibrator.predict([0])  # the scores are 1 to n, so the threshold is its own rank
        assert round(result.upper[0]) == oracle.rank(result.n_calibration, 0.1)

    race(read, write)
    assert calibrator.scores_.tolist() == list(range(1, 6001))


@pytest.mark.parametrize("kind", [Calibrator, OnlineCalibrator])
def test_writers_lose_none_of_each_others_rows(kind):
    calibrator = kind("absolute_difference").fit(np.zeros(10), np.ones(10))
    add = calibrator.partial_fit if kind is Calibrator else calibrator.update
    race(lambda: calibrator.predict([0]), *[lambda: [add([0], [1]) for _ in range(150)]] * 3)
    assert calibrator.n_ == 460


def test_a_risk_threshold_is_never_stale(rng):
    probs = np.sort(rng.random((3000, 20)), axis=0)[::-1]  # every batch raises the threshold
    calibrator = RiskCalibrator().fit(probs[:2000], probs[:2000] > 0)

    def write():
        for stop in range(2020, 3001, 20):
            calibrator.partial_fit(probs[stop - 20 : stop], np.ones((20, 20)))
            expected = RiskCalibrator().fit(probs[:stop], probs[:stop] > 0).threshold_
            assert calibrator.threshold_ == expected

    race(lambda: calibrator.threshold_, write)


def test_a_stream_saved_during_updates_loads_whole(rng, tmp_path):
    calibrator = OnlineCalibrator("difference").update([0], [1], groups=[-1])

    def write():
        for series in range(300):
            calibrator.update([0, 0], rng.normal(size=2), groups=[series, -1])

    def read():
        calibrator.save(tmp_path / "stream")
        for twin in conformal.load(tmp_path / "stream"), pickle.loads(pickle.dumps(calibrator)):
            assert twin.n_ == 2 * len(twin.threshold_) - 1

    race(read, write)
