"""Shares rows among threads. They last for one call, so there is no pool for a fork to break."""

import math
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from conformal._version import __version__

# Memory is the limit long before this.
_MOST_THREADS = 8


def allowed_threads() -> int:
    """One inside another's thread or process, since that pool has shared out the cores already."""
    if threading.current_thread() is not threading.main_thread():
        return 1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cores = min(cores, cpu_quota() or cores)
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal():
        cores = min(cores, int(asked))
    elif (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        return 1
    limits = [pool.num_threads for pool in _pools()] if "threadpoolctl" in sys.modules else []
    return max(1, min(cores, _MOST_THREADS, *filter(None, limits)))


def all_in_threads(work: Callable[[int], bool], n_parts: int) -> bool:
    """Say whether the work succeeds on every part. It stops soon after the first that fails."""
    parts, outcomes = iter(range(n_parts)), list[bool]()

    def keep_working() -> None:
        try:
            for part in parts:
                if not work(part):
                    break
                outcomes.append(True)
        finally:
            list(parts)  # leaves none for the others

    helpers = []
    try:
        with suppress(RuntimeError):  # the system has no thread to spare
            for _ in range(min(allowed_threads(), n_parts) - 1):
                (helper := threading.Thread(target=keep_working)).start()
                helpers.append(helper)
        keep_working()
    finally:
        for helper in helpers:
            helper.join()
    return len(outcomes) == n_parts


@cache
def cpu_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int | None:
    """Return the cores that a container may use, from version 2 of Linux's cgroups or version 1."""
    for names in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with suppress(OSError, ValueError):  # no such file, or "max" for no limit
            quota, period = map(
                int, " ".join((cgroup / name).read_text() for name in names).split()
            )
            return math.ceil(quota / period) if quota > 0 else None
    return None


def register_with_threadpoolctl() -> None:
    """Have `threadpool_limits` reach the kernel where it cannot see NumPy's BLAS."""
    from threadpoolctl import LibController, register

    class Kernel(LibController):  # type: ignore[misc]
        user_api = internal_api = "conformal"
        filename_prefixes, check_symbols = ("_native",), ("PyInit__native",)
        limit = _MOST_THREADS

        def get_num_threads(self) -> int:
            return Kernel.limit

        def set_num_threads(self, num_threads: int) -> None:
            Kernel.limit = num_threads

        def get_version(self) -> str:
            return __version__

    register(Kernel)


@cache
def _pools() -> list[Any]:
    """The libraries in which a limit of `threadpool_limits` shows."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api=["blas", "conformal"]).lib_controllers)


if sys.platform == "darwin":  # whose Accelerate has no limit to read
    with suppress(ImportError):
        register_with_threadpoolctl()
