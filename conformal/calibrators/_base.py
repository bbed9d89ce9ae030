"""What all calibrators share: options, one immutable state, saving, pickling and printing."""

import copy
import dataclasses
import inspect
import io
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, NamedTuple, Self, cast, dataclass_transform, get_args

import numpy as np
from typing_extensions import TypeVar

from conformal._errors import NotFittedError, warn
from conformal._format import archive, release_0_1
from conformal._format.header import Header, Saved, plain, require_known_version
from conformal._format.migrations import upgrade
from conformal._format.values import Part, with_leaves_changed
from conformal._options import is_same, validated, warn_if_confidence_level
from conformal._typing import Array, File
from conformal.calibrators._declared import (
    declare_options,
    dump_fields,
    is_numeric_array,
    restore_fields,
)

State = TypeVar("State", default=Any)
T = TypeVar("T")
C = TypeVar("C", bound="BaseCalibrator[Any]")


class Core:
    """A calibrator's validated options, the spec of its score if it has one, and its state."""

    def __init__(self, options: dict[str, Any], spec: Any = None, state: Any = None) -> None:
        self.options, self.spec, self.state = options, spec, state
        self.given = SimpleNamespace(**options)
        self.lock = threading.RLock()


class SavedName(NamedTuple):
    """What a file calls a registered class."""

    name: str
    built_in: bool


@dataclass_transform(eq_default=False)
class BaseCalibrator(ABC, Generic[State]):
    """The base of every calibrator, yours too. See "Writing a calibrator".

    Subclass `BaseCalibrator[State]`, where `State` is a named tuple of what `fit` finds. Declare
    the options as annotated fields, as in a dataclass. The constructor, its checks, printing,
    saving and pickling then follow. Write `promise`, `fit`, `predict` and `evaluate`.
    """

    __conformal_name__: ClassVar[SavedName | None] = None
    __conformal_options__: ClassVar[dict[str, inspect.Parameter]] = {}
    _state_type: ClassVar[Any] = None
    # The field of the state that holds a score's task, which is saved with the score.
    _kept_elsewhere: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if hasattr(argument, "_fields") or dataclasses.is_dataclass(argument):
                    cls._state_type = argument
        # A subclass of a built-in calibrator, or one that writes a constructor, is a plain class.
        is_built_in = cls.__conformal_name__ is not None and cls.__conformal_name__.built_in
        is_written = inspect.isfunction(cls.__init__) and not hasattr(cls.__init__, "__signature__")
        if not is_built_in and not is_written:
            declare_options(cls)

    @property
    @abstractmethod
    def promise(self) -> str:
        """What is promised, in one sentence that starts with the kind of promise."""

    @property
    def answers_rows_alone(self) -> bool:
        """Whether a row gets the same answer alone as in any batch."""
        return True

    @property
    def state_(self) -> State:
        """All that `fit` found. Assign a new one, and never change it in place.

        That of a built-in calibrator is not public, and may differ in the next release.
        """
        state: State | None = self._core.state
        if state is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return state

    @state_.setter
    def state_(self, state: State) -> None:
        self.update_state(lambda _: state)

    def update_state(self, advance: Callable[[State | None], State | None]) -> None:
        """Replace the state by one that builds on it, while any other writer waits.

        Args:
            advance: Maps the state, which is None before `fit`, to the next one.
        """
        with self._core.lock:
            state = advance(self._core.state)
            if state is not None and type(state) is not self._state_type:
                raise TypeError(
                    f"The state is a {type(state).__name__}, which {type(self).__name__} has not "
                    "declared. Write a NamedTuple, say State, and subclass BaseCalibrator[State]."
                )
            self._core.state = state

    def check_options(self) -> None:
        """Override this to refuse options that do not go together. The constructor calls it."""

    def to_rule(self) -> dict[str, Any]:
        """Give the rule as strict JSON data, where it is a few numbers. See "Handing a rule over".

        Returns:
            The score, the options, and each cut with its operator. `load` does not read it.
        """
        raise ValueError(
            f"{type(self).__name__} has no rule of a few numbers. Use save and conformal.load, and "
            "serve it in Python."
        )

    def save(self, path: File) -> None:
        """Write one file for `conformal.load` to read. A failure leaves any old file as it was.

        Args:
            path: Exactly where to write it, with no suffix added; or an open binary file.
        """
        self.__conformal_write__(path, self._settled())

    def __conformal_write__(self, path: File, state: Any) -> None:
        write_file(path, *self._dump(state, for_file=True))

    def __conformal_core__(self) -> Core:
        """Let the library's other parts, such as `conformal.dask`, work on the state."""
        return self._core

    def __conformal_configure__(self, options: dict[str, Any]) -> None:
        self._core = Core(options, self._make_spec(options))
        self.check_options()
        for name in "alpha", "class_alpha", "delta", "fdr", "false_alarm":
            given = options.get(name)
            levels = list(given.values()) if isinstance(given, dict) else np.ravel([given])
            if len(levels) and isinstance(highest := max(levels), float) and highest < 1:
                warn_if_confidence_level(highest, name)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({arguments})"

    def __copy__(self) -> Self:
        core, twin = self._core, object.__new__(type(self))
        vars(twin).update(vars(self), _core=Core(core.options, core.spec, core.state))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        header, arrays = self._dump(self._core.state, for_file=False)
        score = self._core.spec and self._core.spec.score
        return {"header": header, "arrays": arrays, "score": score, "attributes": self._extras()}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        if "header" not in pickled:
            pickled = release_0_1.calibrator_state(self._saved_name().name, pickled)
        require_known_version(pickled["header"]["version"], "This pickle")
        header, arrays = upgrade(pickled["header"], pickled["arrays"])
        given, spec = self._restore_options(header, pickled["score"])
        declaring = next(cls for cls in type(self).__mro__ if "__conformal_options__" in vars(cls))
        defaults = {name: each.default for name, each in self.__conformal_options__.items()}
        core = Core(validated(declaring, defaults | given), spec)
        vars(self).update(pickled["attributes"], _core=core)
        if header.state is not None:
            data = header.scoring and header.scoring.data
            task = spec.bind(data.restore()) if data else None
            core.state = self._restore_state(Saved(header.state, arrays), task)

    @cached_property
    def _core(self) -> Core:
        return Core({})  # for a class whose own constructor calls none of ours

    @property
    def _options(self) -> Self:
        """The options. A subclass from release 0.2 may have other attributes of their names."""
        return cast(Self, self._core.given)

    def _arguments(self) -> dict[str, Any]:
        """Return the score, alpha, and every other option that is not at its default."""
        return {
            name: value
            for name, value in self._core.options.items()
            if (name in ("score", "alpha") and value is not None)
            or not is_same(value, self.__conformal_options__[name].default)
        }

    def _extras(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_core"}

    def _saved_name(self) -> SavedName:
        return self.__conformal_name__ or SavedName(type(self).__name__, built_in=False)

    def _dump(self, state: Any, for_file: bool) -> tuple[dict[str, Any], dict[str, Array]]:
        record, arrays = (None, {}) if state is None else self._dump_state(state)
        arrays = {name: array for name, array in arrays.items() if array is not None}
        options, scoring = self._dump_options(state, for_file)
        (name, built_in), attributes = self._saved_name(), {}
        if for_file and "__conformal_name__" not in vars(type(self)):
            _warn_of_unregistered(type(self))
            parents = [cls for cls in type(self).__mro__ if vars(cls).get("__conformal_name__")]
            kept = cast(Any, parents[0]).__conformal_options__ if parents else options
            options = {name: value for name, value in options.items() if name in kept}
        if for_file and not built_in:
            attributes = self._extras()
        header = Header(
            calibrator=name,
            built_in=built_in,
            options=options,
            scoring=scoring,
            state=record,
            arrays=list(arrays),
            attributes=attributes,
        )
        return plain(header), arrays

    # Built-in calibrators override these: to take a score, or to keep a state that grows in parts.

    def _make_spec(self, options: dict[str, Any]) -> Any:
        return None

    def _settled(self) -> State:
        """Return the state once any work that was put off is done, and its warnings are out."""
        return self.state_

    def _dump_options(self, state: Any, for_file: bool) -> tuple[dict[str, Any], Any]:
        return dict(self._core.options), None

    def _restore_options(self, header: Header, score: Any) -> tuple[dict[str, Any], Any]:
        return header.options, None

    def _dump_state(self, state: Any) -> Saved:
        return dump_fields(state, without=self._kept_elsewhere)

    def _restore_state(self, saved: Saved, task: Any) -> State:
        given = dict.fromkeys(self._kept_elsewhere, task)
        return cast(State, restore_fields(self._state_type, saved, **given))


def write_file(path: File, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    """Write a header, of which any array or calibrator becomes a part of the file."""

    def stowed(value: Any) -> Any:
        if isinstance(value, BaseCalibrator):
            value.__conformal_write__(buffer := io.BytesIO(), value.__conformal_core__().state)
            part, value = Part(f"file-{len(arrays)}"), np.frombuffer(buffer.getvalue(), "u1")
        elif is_numeric_array(value):
            part = Part(f"array-{len(arrays)}")
        else:
            return value
        arrays[part.name] = value
        return part

    for field in "options", "state", "attributes":
        header[field] = with_leaves_changed(header[field], stowed)
    archive.write(path, header | {"arrays": list(arrays)}, arrays)


def options_as(kind: type[T], calibrator: BaseCalibrator[Any]) -> T:
    """Return some of a calibrator's options as the named tuple that its functions take."""
    options = calibrator.__conformal_core__().options
    return kind(*(options[name] for name in cast(Any, kind)._fields))


def with_state(calibrator: C, state: Any) -> C:
    """Return a copy of a calibrator that holds another state, or none."""
    twin = copy.copy(calibrator)
    twin.state_ = state
    return twin


def _warn_of_unregistered(cls: type[BaseCalibrator[Any]]) -> None:
    lost = "load will refuse the file until a class is registered under that name"
    if cls.__conformal_name__ is not None:
        lost = (
            f"the file will load as a plain {cls.__conformal_name__.name}. Your own methods and "
            "attributes will be lost, and with them any promise that rests on them"
        )
    warn(
        f"{cls.__name__} is not registered, so {lost}. Put "
        f'@conformal.register_calibrator("{cls.__name__}") above the class.'
    )
