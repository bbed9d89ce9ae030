"""What every calibrator must do with its rows and its state, as a check that anyone can run."""

import copy
import dataclasses
import inspect
import io
import pickle
import warnings
from collections.abc import Callable, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from conformal._arrays import read_only
from conformal._checks.promise import keeps_its_promise, states_its_promise
from conformal._checks.trial import N_ROWS, Draw, Rows, Trial, trial_of
from conformal._errors import ConformalWarning, names_misspelt_keywords
from conformal._inputs.containers import take_rows
from conformal._inputs.frames import columns_of
from conformal._results.base import Result
from conformal._typing import Array
from conformal.calibrators._base import BaseCalibrator
from conformal.storage import load

_ROWS_ALONE = 8


@names_misspelt_keywords
def check_calibrator(calibrator: BaseCalibrator[Any], draw: Draw, *, seed: int = 0) -> None:
    """Put a calibrator through the contract that the built-in ones keep. Call it in your tests.

    It checks saving, pickling, copying, threads, failed calls, a row alone and in a batch, other
    containers, moved columns, and the promise by simulation. It goes by examples, so it cannot
    prove one right.

    Args:
        calibrator: One with the options to check. It need not be fitted, and is not changed.
        draw: A function of a NumPy generator and n. It returns the keyword arguments of `fit` for
            n rows of your kind of data, from the same population in every call.
        seed: For that generator.

    Raises:
        AssertionError: Names the rule that is broken, and how.
    """
    if not isinstance(calibrator, BaseCalibrator):
        raise TypeError(f"{calibrator!r} is no calibrator. Pass an object of a BaseCalibrator.")
    trial = trial_of(calibrator, draw, seed)
    if not isinstance(trial.old, dict):
        raise TypeError('draw must return a dict, such as {"y_pred": ..., "y_true": ...}.')
    for rule, check in _RULES.items():
        try:
            with warnings.catch_warnings(action="ignore", category=ConformalWarning):
                check(trial)
        except Exception as error:
            cause = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
            raise AssertionError(
                f"{calibrator!r} breaks the rule {rule!r}: {cause}{error}"
            ) from error


def _changes_nothing_else(trial: Trial) -> None:
    def surroundings() -> list[Any]:
        return [trial.old, trial.new, np.random.get_state(legacy=False)]  # noqa: NPY002

    before, own = copy.deepcopy(surroundings()), copy.deepcopy(trial.old)
    calibrator = trial.fitted(own)
    first = copy.deepcopy(trial.answer(calibrator, trial.new))
    trial.report(calibrator, trial.new)
    _require(_same(own, trial.old), "fit changes its inputs.")
    _require(_same(before, surroundings()), "it changes its inputs, or NumPy's global generator.")
    _require(_same(trial.answer(calibrator, trial.new), first), "predict or evaluate changes it.")
    for value in own.values():
        if isinstance(value, np.ndarray):
            value[:] = value[:1]
    _require(_same(trial.answer(calibrator, trial.new), first), "it keeps an input. Copy that.")
    again = trial.answer(trial.fitted(trial.new).fit(**trial.old), trial.new)
    _require(_same(again, first), "a second fit gives other answers. It must forget the first.")


def _can_be_stored(trial: Trial) -> None:
    calibrator, file = trial.fitted(), io.BytesIO()
    with warnings.catch_warnings(action="error", category=ConformalWarning):
        calibrator.save(file)
    twins = {"loading": load(io.BytesIO(file.getvalue())), "deepcopy": copy.deepcopy(calibrator)}
    cls = type(calibrator)
    if getattr(inspect.getmodule(cls), cls.__qualname__, None) is cls:  # or pickle can't find it
        twins["pickling"] = pickle.loads(pickle.dumps(calibrator))
    twins["copy"], expected = copy.copy(calibrator), trial.answer(calibrator, trial.new)
    for way, twin in twins.items():
        _require(type(twin) is type(calibrator), f"after {way}, it is of another class.")
        _require(twin.promise == calibrator.promise, f"after {way}, it makes another promise.")
        _require(_same(trial.answer(twin, trial.new), expected), f"{way} changes its answers.")
        twin.fit(**trial.new)
        _require(_same(trial.answer(calibrator, trial.new), expected), f"{way} shares its state.")


def _serves_threads(trial: Trial) -> None:
    fits = [trial.old, trial.sample(N_ROWS, N_ROWS)[0]]
    expected = [trial.answer(trial.fitted(rows), trial.new) for rows in fits]
    calibrator = trial.fitted()

    def work(turn: int) -> bool:
        calibrator.fit(**fits[turn % 2])
        answer = trial.answer(calibrator, trial.new)
        return any(_same(answer, one) for one in expected)

    with ThreadPoolExecutor(4) as pool:
        _require(
            all(pool.map(work, range(12))), "an answer mixes two fits. Read state_ once a call."
        )


def _fails_cleanly(trial: Trial) -> None:
    calibrator, other = trial.fitted(), trial.sample(N_ROWS, N_ROWS)[0]
    expected, first = trial.answer(calibrator, trial.new), next(iter(other))
    faults = {f"{first} without rows": other | {first: take_rows(other[first], np.arange(0))}}
    for name, value in other.items():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and name != "features":
            spoilt = value.copy()
            spoilt.flat[-1] = np.nan
            faults[f"NaN in {name}"] = other | {name: spoilt}
    for fault, rows in faults.items():
        _require(_is_refused(partial(calibrator.fit, **rows)), f"fit does not refuse {fault}.")
        _require(_same(trial.answer(calibrator, trial.new), expected), f"{fault} changes it.")
    if rows := faults.get(f"NaN in {first}", {}):
        is_refused = _is_refused(partial(trial.answer, calibrator, rows))
        _require(is_refused, f"predict does not refuse NaN in {first}.")


def _answers_rows_alone(trial: Trial) -> None:
    calibrator = trial.fitted()
    if not calibrator.answers_rows_alone or "in_bag" in trial.new:
        return
    whole = trial.answer(calibrator, trial.new)
    for rows in np.arange(N_ROWS)[::-3], *np.arange(_ROWS_ALONE)[:, None]:
        some = {name: take_rows(value, rows) for name, value in trial.new.items()}
        is_same = _same(trial.answer(calibrator, some), _some(whole, rows))
        _require(
            is_same, "a row's answer depends on its batch. If it must, set answers_rows_alone."
        )


def _reads_any_container(trial: Trial) -> None:
    expected = trial.answer(trial.fitted(), trial.new)
    forms: dict[str, Callable[[Array], Any]] = {
        "lists": np.ndarray.tolist,
        "read-only arrays": read_only,
    }
    with suppress(ImportError):
        import pandas as pd

        def with_an_index(values: Array) -> Any:
            kinds: dict[int, Any] = {1: pd.Series, 2: pd.DataFrame}
            index = np.random.default_rng(values.size).permutation(len(values))
            return kinds[values.ndim](values, index) if values.ndim in kinds else values

        forms["pandas"] = with_an_index
    for form, convert in forms.items():
        old, new = (
            {name: convert(value) if _is_wide(value) else value for name, value in rows.items()}
            for rows in (trial.old, trial.new)
        )
        _require(
            _same(trial.answer(trial.fitted(old), new), expected), f"{form} change its answers."
        )


def _holds_columns_to_their_names(trial: Trial) -> None:
    def named(rows: Rows, step: int) -> Rows:
        tables = {}
        for name, value in rows.items():
            if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind == "f":
                columns = [f"output{at:03}x" for at in range(value.shape[1])]
                tables[name] = pd.DataFrame(value, columns=columns)[columns[::step]]
        return rows | tables

    try:
        import pandas as pd
    except ImportError:
        return
    calibrator = trial.fitted(named(trial.old, 1))
    expected = trial.answer(calibrator, named(trial.new, 1))
    with (
        warnings.catch_warnings(action="error", category=ConformalWarning),
        suppress(ValueError, TypeError, ConformalWarning),
    ):
        found = trial.answer(calibrator, named(trial.new, -1))
        # An answer with a column for each of theirs may follow them.
        _require(
            _same(found, expected) or _has_reversed_columns(found, expected),
            "named columns in another order change its answers in silence. Keep the names that "
            "kit.read_table returns at fit, and pass them as columns= later.",
        )


def _has_reversed_columns(found: Any, expected: Any) -> bool:
    is_table = isinstance(found, Result | np.ndarray) and np.asarray(found).ndim == 2
    return is_table and _same(np.asarray(found)[:, ::-1], np.asarray(expected))


def _some(answer: Any, rows: Array) -> Any:
    """Return an answer's part for some rows. What has no rows, such as one radius, is for all."""
    answer = _as_dict(answer)
    if isinstance(answer, dict):
        return {name: _some(part, rows) for name, part in answer.items()}
    if isinstance(answer, tuple):
        return tuple(_some(part, rows) for part in answer)
    has_rows = isinstance(answer, Sized) and getattr(answer, "ndim", 1) > 0
    return take_rows(answer, rows) if has_rows and len(answer) == N_ROWS else answer


def _as_dict(answer: Any) -> Any:
    return vars(answer) if dataclasses.is_dataclass(answer) else answer


def _is_wide(value: Any) -> bool:
    """Whether it is an array that a list holds as well, which a float32 one is not."""
    return isinstance(value, np.ndarray) and (value.dtype.kind != "f" or value.itemsize == 8)


def _is_refused(call: Callable[[], Any]) -> bool:
    try:
        call()
    except (ValueError, TypeError):
        return True
    return False


def _same(first: Any, second: Any) -> bool:
    """Compare answers of any form, up to the rounding of a matrix product."""
    first, second = _as_dict(first), _as_dict(second)
    if isinstance(first, Result):
        return all(_same(getattr(first, n), getattr(second, n)) for n in first.__match_args__)
    if isinstance(first, dict):
        return first.keys() == second.keys() and _same([*first.values()], [*second.values()])
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    if frame := columns_of(first):
        return _same(frame, columns_of(second))
    mine, theirs = np.asarray(first), np.asarray(second)
    if mine.dtype.kind == "f" and mine.shape == theirs.shape:
        return bool(np.allclose(mine, theirs, rtol=1e-9, atol=0, equal_nan=True))
    return np.array_equal(mine, theirs)


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(fault)


_RULES: dict[str, Callable[[Trial], None]] = {
    "it states its promise": states_its_promise,
    "no silent damage": _changes_nothing_else,
    "saving, pickling and copying": _can_be_stored,
    "threads": _serves_threads,
    "a failed call": _fails_cleanly,
    "a row alone and in a batch": _answers_rows_alone,
    "other containers": _reads_any_container,
    "moved columns": _holds_columns_to_their_names,
    "the promise": keeps_its_promise,
}
