"""Shares rows among threads. They last for one call, so there is no pool for a fork to break."""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

# Memory is the limit long before this.
_MOST_THREADS = 8


def allowed_threads() -> int:
    """One inside another's thread or process, since that pool has shared out the cores already."""
    if threading.current_thread() is not threading.main_thread():
        return 1
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if asked.isdecimal():
        cores = min(cores, int(asked))
    elif (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
        return 1
    limits = [pool.num_threads for pool in _blas_pools()] if "threadpoolctl" in sys.modules else []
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
def _blas_pools() -> list[Any]:
    """NumPy's own limit is where `threadpool_limits` shows."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
