"""What all calibrators share: one immutable state, and how they are saved, pickled and printed."""

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np

from conformal._errors import NotFittedError
from conformal._format import archive, release_0_1
from conformal._format.header import Header, Saved, ScoringRecord, plain, require_known_version
from conformal._format.migrations import upgrade
from conformal._options import Options, changed_options, warn_if_confidence_level
from conformal._typing import Array, FilePath


class State(Protocol):
    """All that `fit` found. It never changes, apart from caches, so any thread may read it."""

    def dump(self) -> Saved: ...


T = TypeVar("T")
OwnOptions = TypeVar("OwnOptions", bound=Options)
OwnState = TypeVar("OwnState", bound=State)


class Core(Generic[OwnOptions, OwnState]):
    """A calibrator's settings and its current state.

    A reader takes the state once. A writer builds the next one, and swaps it in under the lock.

    Attributes:
        options: The calibrator's own.
        spec: Its score and the shared options, if it has a score.
        state: None before `fit`.
    """

    def __init__(self, options: OwnOptions, spec: Any = None, state: OwnState | None = None):
        self.options, self.spec, self.state = options, spec, state
        self._lock = threading.RLock()

    def replace(self, state: OwnState) -> None:
        self.update(lambda _: state)

    def update(self, advance: Callable[[OwnState | None], OwnState | None]) -> None:
        with self._lock:
            self.state = advance(self.state)

    def inside(self, kind: type[T]) -> T:
        """Return a new calibrator of this class around the core."""
        calibrator = object.__new__(kind)
        vars(calibrator)["_core"] = self
        return calibrator


class BaseCalibrator(ABC, Generic[OwnOptions, OwnState]):
    """Saves, loads, pickles and prints. A subclass calls `_configure`, and writes `_restore`."""

    _options_type: ClassVar[type[Options]]
    _core: Core[OwnOptions, OwnState]

    def save(self, path: FilePath) -> None:
        """Write one file for `conformal.load` to read. A failure leaves any old file as it was.

        Args:
            path: Exactly where to write it; no suffix is added.
        """
        archive.write(path, *self._dump(self._settled(), for_file=True))

    def __conformal_core__(self) -> Core[OwnOptions, OwnState]:
        """Let the library's other parts, such as `conformal.dask`, work on the state."""
        return self._core

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({arguments})"

    def __copy__(self) -> Self:
        core, twin = self._core, object.__new__(type(self))
        vars(twin).update(vars(self), _core=Core(core.options, core.spec, core.state))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        header, arrays = self._dump(self._core.state, for_file=False)
        attributes = {name: value for name, value in vars(self).items() if name != "_core"}
        score = self._core.spec and self._core.spec.score
        return {"header": plain(header), "arrays": arrays, "score": score, "attributes": attributes}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if "header" not in pickled:
            pickled = release_0_1.calibrator_state(self._kind(), pickled)
        require_known_version(pickled["header"]["version"], "This pickle")
        header, arrays = upgrade(pickled["header"], pickled["arrays"])
        spec, task = self._restore_scoring(header.scoring, pickled["score"])
        vars(self).update(
            pickled["attributes"], _core=Core(self._options_type(**header.options), spec)
        )
        if header.state is not None:
            self._core.replace(self._restore(Saved(header.state, arrays), task))

    def _configure(
        self, options: OwnOptions, spec: Any = None, state: OwnState | None = None
    ) -> None:
        self._core = Core(options, spec, state)
        for name in "alpha", "class_alpha", "delta", "fdr", "false_alarm":
            levels = getattr(options, name, None) or 0
            levels = list(levels.values()) if isinstance(levels, dict) else levels
            warn_if_confidence_level(np.max(levels), name)

    @property
    def _options(self) -> OwnOptions:
        return self._core.options

    def _fitted(self) -> OwnState:
        return self._core.state or require_fitted(self._core.state, self)

    def _settled(self) -> OwnState:
        """Return the state once any work that was put off is done, and its warnings are out."""
        return self._fitted()

    def _arguments(self) -> dict[str, Any]:
        """Return alpha if there is one, and every option that is not at its default."""
        alpha = {name: value for name, value in self._options if name == "alpha"}
        return alpha | changed_options(self._options)

    def _kind(self) -> str:
        """Name the library's own class, also for a user's subclass of it."""
        own = (cls for cls in type(self).__mro__ if cls.__module__.split(".")[0] == "conformal")
        return next(own).__name__

    def _dump(self, state: OwnState | None, for_file: bool) -> tuple[Header, dict[str, Array]]:
        record, arrays = (None, {}) if state is None else state.dump()
        arrays = {name: array for name, array in arrays.items() if array is not None}
        header = Header(
            calibrator=self._kind(),
            options=dict(self._options),
            scoring=self._dump_scoring(state, for_file),
            state=record,
            arrays=list(arrays),
        )
        return header, arrays

    def _dump_scoring(self, state: OwnState | None, for_file: bool) -> ScoringRecord | None:
        return None

    def _restore_scoring(self, record: ScoringRecord | None, score: Any) -> tuple[Any, Any]:
        """Return the spec and the task."""
        return None, None

    @abstractmethod
    def _restore(self, saved: Saved, task: Any) -> OwnState:
        """Rebuild the state from what its `dump` returned."""


C = TypeVar("C", bound=BaseCalibrator[Any, Any])


def require_fitted(state: T | None, owner: object) -> T:
    if state is None:
        raise NotFittedError(f"This {type(owner).__name__} is not fitted yet. Call fit first.")
    return state


def with_state(calibrator: C, state: State) -> C:
    """Return a copy of a calibrator that holds another state."""
    twin = copy.copy(calibrator)
    twin.__conformal_core__().replace(state)
    return twin
