import os
import signal
import threading
import time
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, Status

import conformal.dask
from conformal import Calibrator, Rejector, register_score
from problems import ALL, arrays, problem


def chunked(values, rows):
    return da.from_array(values, chunks=(rows, *[2] * (values.ndim - 1)))


def computed(lazy):
    return np.column_stack(dask.compute(*lazy)) if isinstance(lazy, tuple) else lazy.compute()


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


@pytest.mark.parametrize("name", ALL)
def test_any_partitioning_gives_the_same_bits(name, rng):
    y_pred, y = problem(name, rng, 90, tied=True)
    expected = Calibrator(name).fit(y_pred, y)
    for rows, label_rows in ((0, 1, 40, 0, 49), (13, 77)), ((90,), (30, 0, 60)):
        found = conformal.dask.fit(Calibrator(name), chunked(y_pred, rows), chunked(y, label_rows))
        np.testing.assert_array_equal(found.scores_, expected.scores_)
        lazy = conformal.dask.predict(found, chunked(y_pred, rows))
        np.testing.assert_array_equal(computed(lazy), arrays(expected.predict(y_pred)))


def test_data_frames_with_names_groups_weights_and_ids(rng):
    probs, y = problem("raps", rng, 600, classes=3)
    classes = ["dog", "cat", "emu"]
    frame = pd.DataFrame(probs, columns=classes).assign(
        y=np.array(classes)[y], groups=rng.choice(["a", "b"], 600), weights=rng.uniform(1, 2, 600)
    )
    lazy = dd.from_pandas(frame, npartitions=4)
    more = {"groups": frame.groups, "weights": frame.weights, "ids": np.arange(600)}
    lazy_more = more | {"groups": lazy.groups.repartition(npartitions=3), "weights": lazy.weights}
    expected = Calibrator("raps").fit(frame[classes], frame.y, **more)
    found = conformal.dask.fit(Calibrator("raps"), lazy[classes], lazy.y, **lazy_more)
    assert found.threshold_ == expected.threshold_
    mask = conformal.dask.predict(found, lazy[classes[::-1]], **lazy_more)
    np.testing.assert_array_equal(mask, expected.predict(frame[classes], **more).mask)


def test_guesses_are_made_on_all_the_rows(rng):
    pair, y = problem("cqr", rng, 40)
    pair[0] = pair[0, ::-1]
    low, high = (chunked(column, (1, 39)) for column in pair.T)
    assert conformal.dask.fit(Calibrator("cqr"), (low, high), y).n_ == 40
    with pytest.raises(ValueError, match="look swapped"):
        conformal.dask.fit(Calibrator("cqr"), (high, low), y)


def test_predictions_are_lazy_and_errors_name_the_partition(rng):
    probs, y = problem("lac", rng, 40)
    calibrator = Calibrator("lac").fit(probs, y)
    probs[25] = np.nan
    lazy = conformal.dask.predict(calibrator, chunked(probs, 10))
    assert lazy[:20].compute().shape == (20, 5)
    for call in lazy.compute, lambda: conformal.dask.fit(calibrator, chunked(probs, 10), y):
        with pytest.raises(ValueError, match=r"partition 2.*first: 5"):
            call()
    with pytest.raises(ValueError, match="40 rows, but y_true has 39"):
        conformal.dask.fit(calibrator, chunked(probs, 10), y[1:])
    with pytest.raises(TypeError, match="does not support Rejector"):
        conformal.dask.fit(Rejector(threshold=0), chunked(probs, 10), y)


def test_plain_fit_points_here():
    for lazy in da.ones(9), dd.from_pandas(pd.Series(np.ones(9)), npartitions=1):
        with pytest.raises(TypeError, match=r"conformal\.dask\.fit"):
            Calibrator("absolute_difference").fit(lazy, np.ones(9))


@pytest.mark.parametrize("name", ["raps", "margin"])
def test_a_memmap_is_streamed(name, tmp_path, rng):
    probs = np.lib.format.open_memmap(tmp_path / "p.npy", "w+", np.float32, (20_000, 1000))
    probs[:], y = np.tile(problem(name, rng, 200, classes=1000)[0], (100, 1)), np.zeros(20_000)
    tracemalloc.start()
    mask = Calibrator(name).fit(probs, y).predict(probs).mask
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - mask.nbytes < probs.nbytes / 4


def test_worker_processes_run_a_score_that_they_cannot_import(client, rng, capsys):
    @register_score("local", task="regression", interval=lambda p, q: (p - q**2, p + q**2))
    def local(y_pred, y_true):
        return abs(y_true - y_pred) ** 0.5

    y_pred, y = problem("absolute_difference", rng, 200)
    expected = Calibrator("local").fit(y_pred, y)
    with dask.config.set(scheduler=client):
        found = conformal.dask.fit(Calibrator("local"), chunked(y_pred, 50), y, progress=True)
        ends = computed(conformal.dask.predict(found, chunked(y_pred, 70)))
    np.testing.assert_array_equal(ends, arrays(expected.predict(y_pred)))
    assert "Completed" in capsys.readouterr().out


def test_a_worker_stopped_mid_run(client, rng):
    probs, y = problem("raps", rng, 400)
    slow = chunked(probs, 10).rechunk({1: -1})
    slow = slow.map_blocks(lambda block: time.sleep(0.1) or block, meta=probs[:0])
    victim, stopped = next(iter(client.cluster.workers.values())), []

    def stop_when_busy():
        state = client.cluster.scheduler.workers[victim.worker_address]
        deadline = time.monotonic() + 60
        while len(state.has_what) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
        stopped.append(len(state.processing))
        victim.status = Status.closing_gracefully  # or its nanny restarts it, which can hang
        os.kill(victim.pid, signal.SIGKILL)

    killer = threading.Thread(target=stop_when_busy)
    killer.start()
    with dask.config.set(scheduler=client):
        found = conformal.dask.fit(Calibrator("raps"), slow, y)
    killer.join()
    assert stopped[0] > 0
    np.testing.assert_array_equal(found.scores_, Calibrator("raps").fit(probs, y).scores_)


def test_columns_of_a_shuffled_frame_stay_with_their_rows(rng):
    frame = pd.DataFrame({"key": rng.integers(50, size=800), "mean": 100 * rng.normal(size=800)})
    frame["y"] = frame["mean"] + rng.normal(size=800)
    expected = Calibrator("absolute_difference").fit(frame["mean"], frame.y).threshold_
    lazy = dd.from_pandas(frame, npartitions=8)

    def threshold(y_pred, y):
        return conformal.dask.fit(Calibrator("absolute_difference"), y_pred, y).threshold_

    moved, kept, ordered = lazy.shuffle("key"), lazy.shuffle("key").persist(), lazy.sort_values("y")
    assert threshold(moved["mean"], moved.y) == expected
    assert threshold(kept["mean"].values, kept.y.values) == expected
    for y in moved.y.values, moved.y:
        with pytest.raises(ValueError, match="one run of a shuffle"):
            threshold(moved["mean"].values, y)
    with pytest.warns(conformal.ConformalWarning, match="one run of a shuffle"):
        assert threshold(ordered["mean"].values, ordered.y.values) == expected
    with pytest.warns(conformal.ConformalWarning, match="one run of a shuffle"):
        threshold(moved["mean"], frame.y)
    for column in (lambda name: moved[name].values), (lambda name: moved[name]):
        with pytest.warns(conformal.ConformalWarning, match="each persisted"):
            threshold(column("mean").persist(), column("y").persist())
    assert threshold(kept["mean"], kept.y) == expected
    with pytest.warns(conformal.ConformalWarning, match="each persisted"):
        threshold((moved["mean"].values + 0).persist(), (moved.y.values + 0).persist())
    calibrator = Calibrator("absolute_difference").fit(frame["mean"], frame.y)
    for unsettled in moved, lazy.sort_values("key"):
        with pytest.warns(conformal.ConformalWarning, match="another order in each run"):
            conformal.dask.predict(calibrator, unsettled["mean"])
    lower, _ = conformal.dask.predict(calibrator, kept["mean"])
    np.testing.assert_array_equal(lower.compute(), calibrator.predict(kept["mean"].compute()).lower)


def test_a_class_that_the_first_partition_lacks_is_spelt_as_its_labels_are(rng):
    probs = pd.DataFrame(rng.dirichlet([1, 1, 1], 90), columns=["cat", "dog", "sea_lion"])
    y = pd.Series(["cat", "dog"] * 30 + ["Sea Lion"] * 30)
    found = conformal.dask.fit(Calibrator("lac"), dd.from_pandas(probs, npartitions=3), y)
    assert found.classes_.tolist() == ["cat", "dog", "Sea Lion"]
    np.testing.assert_array_equal(found.scores_, Calibrator("lac").fit(probs, y).scores_)
