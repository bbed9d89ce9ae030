"""Cuts the arguments of `conformal.dask` at the same borders, and runs their tasks."""

from collections.abc import Mapping
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np

from conformal._errors import needs_extra, warn
from conformal._inputs.containers import as_array
from conformal._inputs.frames import columns_of, is_series

with needs_extra("dask"):
    import dask
    import dask.array as da
    from dask.diagnostics.progress import ProgressBar
    from dask.task_spec import Alias, DataNode, Task
    from dask.utils import key_split

# The steps whose rows come out in the order of their arrival.
_UNORDERED = ("diskshuffle", "p2pshuffle", "hashjoinp2p")

delayed: Any = dask.delayed  # type: ignore[attr-defined]


def compute(tasks: list[Any], progress: bool) -> Any:
    client = getattr(dask.base.get_scheduler(), "__self__", None)  # type: ignore[no-untyped-call]
    if progress and client is not None:
        from distributed import progress as show

        futures = client.compute(tasks)
        show(futures, scheduler=client.scheduler.address)  # type: ignore[no-untyped-call]
        return client.gather(futures)
    with ProgressBar() if progress else nullcontext():  # type: ignore[no-untyped-call]
        return dask.base.compute(*tasks)  # type: ignore[no-untyped-call]


def partitions(y_pred: Any, **others: Any) -> tuple[list[Any], list[dict[str, Any]]]:
    """Cut every argument at the partition borders of `y_pred`. A size is NaN if it is unknown."""
    leader, *rest = y_pred if isinstance(y_pred, tuple) and len(y_pred) == 2 else (y_pred,)
    if not hasattr(leader, "__dask_graph__"):
        raise TypeError(
            f"y_pred is a {type(leader).__name__}, not a Dask collection. Use the calibrator's own "
            "method, which streams a memmap too."
        )
    others = {name: value for name, value in others.items() if value is not None}
    _refuse_separate_shuffles(
        dict(zip(("y_pred", "y_pred[1]"), (leader, *rest), strict=False)) | others
    )
    pieces, sizes = _pieces(leader, measure=bool(others or rest))
    if rest:
        pieces = list(zip(pieces, _recut(rest[0], sizes, "y_pred[1]"), strict=True))
    columns = {"y_pred": pieces} | {name: _recut(v, sizes, name) for name, v in others.items()}
    return sizes, [{name: columns[name][i] for name in columns} for i in range(len(sizes))]


def _refuse_separate_shuffles(arguments: dict[str, Any]) -> None:
    """A shuffle leaves a partition's rows in the order that they arrived, anew in each run."""
    graphs = {name: _graph(value) for name, value in arguments.items()}
    shuffles = {name: _shuffles(graph) for name, graph in graphs.items()}
    kept = {name: _persisted_columns(arguments[name], graph) for name, graph in graphs.items()}
    for name in shuffles:
        if kept[name] and kept["y_pred"] and not kept[name] & kept["y_pred"]:
            warn(
                f"y_pred and {name} were each persisted after leaving their frame. If it was "
                "shuffled, merged or sorted, their rows may be in different orders, which cannot "
                "be checked now. Call persist on the frame instead."
            )
        if shuffles[name] == shuffles["y_pred"]:
            continue
        message = (
            f"y_pred and {name} do not come from one run of a shuffle, so their rows may be in "
            "different orders. Pass the frame's columns as they are, without .values or "
            "to_dask_array; or call persist on the frame first."
        )
        pair = ("y_pred", name)
        if all(shuffles[each] and not _sorts(graphs[each]) for each in pair):
            raise ValueError(message)
        warn(message)


def warn_if_order_changes(y_pred: Any) -> None:
    """A lazy result runs a shuffle anew, so its rows need not be those of the frame."""
    graph = _graph(y_pred[0] if isinstance(y_pred, tuple) else y_pred)
    if _shuffles(graph):
        warn(
            "y_pred comes from a shuffle, a merge or a sort, which leaves rows of equal keys in "
            "another order in each run. To pair the result with the frame's rows, call persist on "
            "the frame first."
        )


def _shuffles(graph: Mapping[Any, Any]) -> set[Any]:
    return {key[0] for key in graph if key_split(key) in _UNORDERED}


def _graph(value: Any) -> Mapping[Any, Any]:
    if not hasattr(value, "__dask_graph__"):
        return {}
    return dict(_delayed_pieces(value)[0].__dask_graph__())


def _persisted_columns(value: Any, graph: Mapping[Any, Any]) -> set[Any]:
    """Name the parts of frames that were computed already, and so have lost their history."""
    names = {
        key[0]
        for key, task in graph.items()
        if not isinstance(task, Task | Alias | DataNode | tuple)
    }
    # An array's lengths are unknown only if it came from a frame, or from a mask.
    is_from_frame = hasattr(value, "expr") or (bool(names) and np.isnan(value.shape[0]))
    return {name for name in names if is_from_frame or "values" in name.split("-")}


def _sorts(graph: Mapping[Any, Any]) -> bool:
    """Whether the shuffle serves a sort, which puts rows with distinct keys in one order."""
    steps = {key_split(key): task for key, task in graph.items()}
    return any(
        "set_partitions_pre" in f"{name} {getattr(task, 'args', '')}"
        for name, task in steps.items()
    )


def _delayed_pieces(collection: Any) -> list[Any]:
    # Unoptimised, so that columns of one source share its tasks, and so its order of rows.
    pieces = collection.to_delayed(False)
    return list(np.ravel(pieces) if isinstance(collection, da.Array) else pieces)


def _pieces(collection: Any, *, measure: bool) -> tuple[list[Any], list[Any]]:
    is_array = isinstance(collection, da.Array)
    if is_array:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    pieces = _delayed_pieces(collection)
    sizes = list(collection.chunks[0]) if is_array else [np.nan] * len(pieces)
    if measure and np.isnan(sizes).any():
        sizes = list(compute([delayed(len)(piece) for piece in pieces], progress=False))
    return pieces, sizes


def _recut(value: Any, sizes: list[int], name: str) -> list[Any]:
    borders = np.cumsum([0, *sizes])
    lazy = hasattr(value, "__dask_graph__")
    if lazy:
        pieces, own_sizes = _pieces(value, measure=True)
    else:
        value = (
            value if is_series(value) or columns_of(value) else np.atleast_1d(as_array(value, name))
        )
        own_sizes = [len(value)]
    starts = np.cumsum([0, *own_sizes])
    if starts[-1] != borders[-1]:
        raise ValueError(
            f"y_pred has {borders[-1]} rows, but {name} has {starts[-1]}. Pass one for each row."
        )
    if not lazy:
        return [opaque(_join([value], [span])) for span in pairwise(borders)]
    recut = []
    for start, stop in pairwise(borders):
        first = min(int(np.searchsorted(starts, start, "right")), len(pieces)) - 1
        needed = range(first, max(first + 1, int(np.searchsorted(starts, stop))))
        spans = [(max(start - starts[i], 0), stop - starts[i]) for i in needed]
        recut.append(delayed(_join)([pieces[i] for i in needed], spans))
    return recut


def _join(pieces: list[Any], spans: list[tuple[int, int]]) -> Any:
    cut = [
        getattr(piece, "iloc", piece)[int(start) : int(stop)]
        for piece, (start, stop) in zip(pieces, spans, strict=True)
    ]
    if len(cut) == 1:
        return cut[0]
    if hasattr(cut[0], "iloc"):
        import pandas as pd

        return pd.concat(cut)
    return (np.ma if any(map(np.ma.is_masked, cut)) else np).concatenate(cut)


def opaque(value: Any) -> Any:
    """Send a value as it is, where Dask would take it apart."""
    return delayed(value, traverse=False, pure=False)
