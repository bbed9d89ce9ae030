"""Scores by name: the built-in ones, the user's own, and those of installed plugins."""

import copyreg
import functools
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar, get_args, overload

from conformal._errors import names_misspelt_keywords, suggest, warn
from conformal._format.header import VERSION, ScoreRecord, require_known_version
from conformal._format.release_0_1 import SCORE_NAMES
from conformal._inputs.schema import InputKind
from conformal.scores import _wrapping
from conformal.scores._base import ClassificationScore, RegressionScore, Score
from conformal.scores._names import (
    BoxScore,
    BoxScoreName,
    IntervalScore,
    IntervalScoreName,
    ScoreLike,
    SetScoreName,
)

TaskName: TypeAlias = Literal["classification", "regression"]
Definition = TypeVar("Definition", bound=Callable[..., Any])

_PLUGIN_GROUP = "conformal.scores"
_INPUTS = {
    "classification": ("probabilities", "logits", "distances", "raw"),
    "regression": ("points", "pair", "box", "raw"),
}

_built_in: dict[str, type[Score]] = {}
_users: dict[str, type[Score]] = {}
# A user's name comes first, since it may have been free when the user chose it.
_scores = ChainMap(_users, _built_in)
_functions: dict[Callable[..., Any], Callable[..., Score]] = {}


@names_misspelt_keywords
def register_score(
    name: str,
    *,
    task: TaskName | None = None,
    input: InputKind | None = None,
    interval: Callable[..., Any] | None = None,
    replace: bool = False,
) -> Callable[[Definition], Definition]:
    """Register a function or a class as a score.

    Args:
        name: What calibrators and saved files call the score.
        task: "classification" or "regression". A class needs none.
        input: What `y_pred` holds, which selects the input checks; "raw" by default.
        interval: For a regression function, maps `(y_pred, q)` to `(low, high)`. It also gets
            any option of the score that it names. Without it the ends are searched for.
        replace: Allow a name that is taken.

    Returns:
        A decorator, which gives the function or class back as it is.

    >>> @register_score("doubt", task="classification", input="probabilities", replace=True)
    ... def doubt(y_pred, y_true, *, power: float = 2.0):
    ...     return (1 - y_pred[range(len(y_true)), y_true]) ** power
    >>> get_score("doubt", power=3)([[0.5, 0.5]], [0])
    array([0.125])
    """
    if not isinstance(name, str) or not name:
        raise TypeError('register_score needs a name first: @register_score("name", task=...).')

    def register(definition: Definition) -> Definition:
        if (name in _users or name in SCORE_NAMES) and not replace:
            raise ValueError(
                f"A score named {name!r} is registered already. Choose another name, or pass "
                "replace=True."
            )
        if isinstance(definition, type):
            _users[name] = _checked_class(definition, task, input, interval)
        else:
            _check_declaration(task, input or "raw", interval)
            wrapped = _wrapping.wrap_function(name, definition, str(task), input or "raw", interval)
            _users[name] = _functions[definition] = _picklable(wrapped)
        return definition

    return register


@overload
def get_score(name: SetScoreName, /, **options: Any) -> ClassificationScore: ...
@overload
def get_score(name: IntervalScoreName, /, **options: Any) -> IntervalScore: ...
@overload
def get_score(name: BoxScoreName, /, **options: Any) -> BoxScore: ...
@overload
def get_score(name: str, /, **options: Any) -> Score: ...
def get_score(name: str, /, **options: Any) -> Score:
    """Build a registered score.

    Args:
        name: Its name.
        **options: Its options, which are validated.

    Returns:
        The score object, which calibrators take, and which can be called as `(y_pred, y_true)`.

    >>> get_score("raps", lambd=0.1)
    RAPS(rand=True, lambd=0.1, k_reg=5.0)
    """
    if not isinstance(name, str):
        raise TypeError(f"A score's name is a string, not {name!r}.")
    if name in _built_in and name not in SCORE_NAMES:
        _load_plugin_named(name)
    return _look_up(name, _scores)(**options)


def list_scores(task: TaskName | None = None) -> list[str]:
    """List the scores, plugins' included.

    Args:
        task: Keep only those for "classification", or for "regression".

    Returns:
        Their names, sorted.
    """
    if task is not None:
        _check_declaration(task, "raw", None)
    for failure in _load_plugins():
        warn(failure)
    return sorted(name for name, score in _scores.items() if task in (None, _task_of(score)))


def restore_score(state: dict[str, Any]) -> Score:
    """Rebuild a score for `pickle`, which calls this. Your own code has no need to.

    Args:
        state: What the score was pickled as.

    Returns:
        The score.
    """
    require_known_version(state["version"], "This pickle")
    cls = _wrapping.find_class(state["token"], state["packed"]) if "token" in state else None
    if cls is not None:
        return _picklable(cls)(**state["options"])
    return from_record(ScoreRecord(**{name: state[name] for name in ScoreRecord.model_fields}))


def resolve_score(score: ScoreLike) -> Score:
    """Read any of the ways to give a `score=`."""
    if isinstance(score, Score):
        return score
    if isinstance(score, str):
        return get_score(score)
    if isinstance(score, Mapping):
        options = dict(score)
        if "name" not in options:
            raise ValueError(f'A score mapping needs a "name", as in {{"name": "raps"}}: {score}.')
        return get_score(str(options.pop("name")), **options)
    if isinstance(score, type) and issubclass(score, Score):
        return score()
    function, options = score, {}
    if isinstance(score, functools.partial) and not score.args:
        function, options = score.func, score.keywords
    if callable(function) and function in _functions:
        return _functions[function](**options)
    raise TypeError(
        f"score={score!r} is not a name, a score object, a mapping or a registered function. "
        'Register a function with @register_score("name", task=...).'
    )


def takes(name: str) -> InputKind:
    """Return what `y_pred` holds for a registered score."""
    return _scores[name].input


def name_of(score: object) -> str | None:
    """Return the name that leads back to this score, if there is one."""
    names = (name for known in (_built_in, _users) for name in known if known[name] is type(score))
    return next(names, None)


def is_built_in(score: object) -> bool:
    return type(score) in _built_in.values()


def to_record(score: Any) -> ScoreRecord:
    name = name_of(score)
    if name is None:
        raise ValueError(
            f"The score {score!r} is not registered, or has been replaced, so a file "
            'could not name it. Register it with @register_score("name").'
        )
    return ScoreRecord(name=name, options=dict(score), built_in=is_built_in(score))


def from_record(record: ScoreRecord) -> Score:
    """Return the score that a file names. A user's and a built-in are never mistaken."""
    if record.built_in is None and record.name in SCORE_NAMES:
        return get_score(record.name, **record.options)
    return _look_up(record.name, _built_in if record.built_in else _users)(**record.options)


def built_in(name: str) -> Callable[[Definition], Definition]:
    """Register one of the library's own score classes."""

    def register(cls: Any) -> Any:
        _built_in[name] = _picklable(cls)
        return cls

    return register


def stands_for(build: Callable[..., Score]) -> Callable[[Definition], Definition]:
    """Make a plain function acceptable as `score=`."""

    def link(function: Definition) -> Definition:
        _functions[function] = build
        return function

    return link


def _picklable(cls: type[Score]) -> type[Score]:
    """Make a class that has no public path pickle by name."""

    def reduce(score: Score) -> tuple[Any, ...]:
        if type(score) is not cls:  # a user's subclass, which has a path of its own
            return copyreg.__newobj__, (type(score),), score.__getstate__()  # type: ignore[attr-defined]
        state = _wrapping.pack(type(score)) or {"name": name_of(score), "built_in": True}
        return restore_score, (state | {"version": VERSION, "options": dict(score)},)

    cls.__reduce__ = reduce  # type: ignore[method-assign, assignment]
    return cls


def _look_up(name: str, known: Mapping[str, type[Score]]) -> type[Score]:
    failures = [] if name in known else _load_plugins(name)
    if name not in known:
        others = sorted(_scores.keys() - {name})
        raise ValueError(
            f"No score is registered as {name!r}.{suggest(name, others)} The names are "
            f"{', '.join(others)}. A score of your own needs its module imported "
            f"first. {' '.join(failures)}".strip()
        )
    return known[name]


def _task_of(cls: type[Score]) -> TaskName:
    return "classification" if issubclass(cls, ClassificationScore) else "regression"


def _check_declaration(task: TaskName | None, kind: str, interval: object) -> None:
    if task not in _INPUTS:
        raise ValueError(f"task must be one of {get_args(TaskName)}, not {task!r}.")
    if kind not in _INPUTS[task]:
        raise ValueError(f"For {task}, input must be one of {_INPUTS[task]}, not {kind!r}.")
    if interval is not None and (task != "regression" or not callable(interval)):
        raise ValueError("interval must be a function of (y_pred, q), and is for regression only.")


def _checked_class(
    cls: type, task: TaskName | None, kind: InputKind | None, interval: object
) -> type[Score]:
    if not issubclass(cls, ClassificationScore | RegressionScore):
        raise TypeError(f"{cls.__name__} must subclass ClassificationScore or RegressionScore.")
    if missing := cls.__abstractmethods__:
        raise TypeError(f"{cls.__name__} must define {' and '.join(sorted(missing))}.")
    if task not in (None, _task_of(cls)) or interval is not None:
        raise ValueError(
            f"{cls.__name__} gets its task from its base class, and its interval from a method. "
            "Leave task and interval out."
        )
    _check_declaration(_task_of(cls), kind or cls.input, None)
    cls.input = kind or cls.input
    return cls


@functools.cache
def _load_plugin_named(name: str) -> None:
    """Let a plugin keep a name that has since become a built-in's."""
    for failure in _load_plugins(name, only=True):
        warn(failure)


def _load_plugins(wanted: str | None = None, *, only: bool = False) -> list[str]:
    """Import plugins until the wanted name appears, and describe those that fail."""
    from importlib.metadata import entry_points

    failures = []
    for entry in sorted(entry_points(group=_PLUGIN_GROUP), key=lambda entry: entry.name != wanted):
        if wanted in _users or (only and entry.name != wanted):
            break
        try:
            loaded = entry.load()
            if isinstance(loaded, type) and loaded not in _scores.values():
                register_score(entry.name)(loaded)
        except (Exception, SystemExit) as error:
            failures.append(f"The score plugin {entry.name!r} failed to load: {error!r}.")
    return failures
