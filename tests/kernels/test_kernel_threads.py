"""The kernel's threads: the same answers, within the user's limits, in any kind of worker."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from conformal import Calibrator
from conformal._kernels import compiled, threads
from problems import problem


@pytest.fixture
def many_parts(monkeypatch):
    monkeypatch.setattr(compiled, "_ENTRIES_OF_A_PART", 100)
    monkeypatch.setattr(threads, "allowed_threads", lambda: 3)


@pytest.mark.skipif(
    not (shutil.which("cc") or os.getenv("CIBUILDWHEEL")), reason="There is no compiler."
)
def test_the_kernel_was_built():
    assert compiled._native is not None


@pytest.mark.parametrize("name", ["raps", "lac"])
def test_rows_keep_their_arguments_across_parts(name, rng, request):
    probs, y = problem(name, rng, 500, classes=9)
    per_row = {"groups": probs.max(axis=1) > 0.5, "ids": rng.permutation(500)}

    def work():
        calibrator = Calibrator(name).fit(probs, y, **per_row)
        return calibrator.scores_, calibrator.predict(probs, **per_row).mask

    expected = work()
    request.getfixturevalue("many_parts")
    np.testing.assert_equal(work(), expected)
    probs[433] = np.nan
    with pytest.raises(ValueError, match=r"first: 433"):
        work()


def test_every_thread_works_and_none_outlives_the_call(many_parts):
    before, meeting = threading.active_count(), threading.Barrier(3, timeout=30)
    assert threads.all_in_threads(lambda part: meeting.wait() >= 0, 3)
    assert not threads.all_in_threads(lambda part: part != 40, 50)
    assert threading.active_count() == before


def test_the_caller_works_alone_if_no_thread_can_start(many_parts, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    done = []
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.all_in_threads(lambda part: done.append(threading.get_ident()) is None, 5)
    assert done == [threading.get_ident()] * 5


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork(many_parts, rng):
    probs, y = problem("raps", rng, 500)
    calibrator = Calibrator("raps").fit(probs, y)
    expected = calibrator.predict(probs).mask
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(calibrator.predict(probs).mask, expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_limits(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(threading, "main_thread", lambda me=threading.current_thread(): me)  # noqa: B008
    monkeypatch.setattr(threads, "cpu_quota", lambda: None)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(2):
        assert threads.allowed_threads() == 2
        assert ThreadPoolExecutor().submit(threads.allowed_threads).result() == 1
        with threadpool_limits(1):
            assert threads.allowed_threads() == 1
        monkeypatch.setattr(multiprocessing, "parent_process", lambda: "a pool")
        assert threads.allowed_threads() == 1
        for asked in 1, 2:
            monkeypatch.setenv("OMP_NUM_THREADS", str(asked))
            assert threads.allowed_threads() == asked

        monkeypatch.setattr(threads, "cpu_quota", lambda: 1)
        assert threads.allowed_threads() == 1


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_a_container_s_quota(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads.cpu_quota(tmp_path) == cores


@pytest.mark.skipif(compiled._native is None, reason="There is no kernel to limit.")
def test_a_limit_arrives_without_any_blas():
    program = """if True:
        import os, sys, threadpoolctl
        from conformal._kernels import threads

        os.environ["OMP_NUM_THREADS"], threads.cpu_quota = "4", lambda: None
        os.sched_getaffinity, os.cpu_count = lambda _: range(4), lambda: 4
        if sys.platform != "darwin":
            threads.register_with_threadpoolctl()
        own = [pool for pool in threads._pools() if pool.user_api == "conformal"]
        threads._pools = lambda: own
        with threadpoolctl.threadpool_limits(3):
            assert threads.allowed_threads() == 3
        assert threads.allowed_threads() == 4
    """
    subprocess.run([sys.executable, "-c", program], check=True)
