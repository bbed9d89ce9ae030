"""Opens the pickles of release 0.1, which name private modules and classes that are gone.

An import hook answers for those modules. Public names lead to today's objects, and private classes
become inert stand-ins, from which the functions below rebuild what `save` would have written.
"""

import importlib
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from conformal._format.migrations import schema_from_1
from conformal._inputs.labels import Coded, Labels
from conformal._options import Options
from conformal._typing import Array

# A file of format 1 can mean no other built-in score than these.
SCORE_NAMES = frozenset(
    {
        *("lac", "aps", "raps", "saps", "top_k", "margin", "lvq_margin"),
        *("absolute_difference", "difference", "relative_difference", "scaled_ad", "cqr"),
        *("bbox_difference", "scaled_bbox_difference"),
    }
)

_GONE = {
    "core": "errors labels options quantile results schema",
    "calibrators": "cqr cross online reference reject risk rows selective split trackers",
    "scores": "base boxes functions interval_scorer probability prototype ranked registry "
    "residual scorer scorers set_scorer wrapping",
    "sklearn": "classifier regressor",
}
_MODULES = {"conformal.core"} | {
    f"conformal.{package}.{name}" for package, names in _GONE.items() for name in names.split()
}
# Where today's objects of the old names are.
_HOMES = ("", ".scores", ".scores._classification", ".scores._regression", ".sklearn")


class _Attributes:
    """Any object that was pickled as its attributes."""


class _Options:
    def __setstate__(self, state: dict[str, Any]) -> None:
        self._values: dict[str, Any] = state["__dict__"]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return iter(self._values.items())


class _Rows(NamedTuple):
    scores: Array
    labels: Array | None
    groups: Labels | None
    group_codes: Array | None
    weights: Array | None


class _Cut(NamedTuple):
    at_least: float
    above: float


class _Model(NamedTuple):
    point: Any
    lower: Any
    upper: Any
    spread: Any
    least_spread: float


class _FunctionRecipe(NamedTuple):
    name: str
    function: Any
    task: str
    input: str
    interval: Any
    token: str


def _scorer(score: Any, options: _Options, schema: Any) -> SimpleNamespace:
    return SimpleNamespace(score=score, options=options, schema=schema)


def _function_score(name: str, token: str, packed: bytes | None, options: dict[str, Any]) -> Any:
    state = {"version": 1, "name": name, "built_in": False, "options": options}
    return _find("restore_score")(state | {"token": token, "packed": packed})


_STAND_INS: dict[str, Any] = {
    **dict.fromkeys(["Recipe", "Schema", "Adaptive", "QuantileTracking"], _Attributes),
    **dict.fromkeys(["Scoring", "Guarantee", "Crossing", "Tracking", "Rejection"], _Options),
    **dict.fromkeys(["SetScorer", "IntervalScorer"], _scorer),
    "Labels": Labels,
    "Options": Options,
    "Rows": _Rows,
    "Cut": _Cut,
    "_Model": _Model,
    "_Recipe": _FunctionRecipe,
    "_restore": _function_score,
}


class _Importer:
    """Comes last in `sys.meta_path`, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _find


def install_importer() -> None:
    sys.meta_path.append(_Importer())


def _find(name: str) -> Any:
    if name in _STAND_INS:
        return _STAND_INS[name]
    for home in _HOMES:
        if home != ".sklearn" or name.startswith("Conformal"):  # an extra, which may be absent
            module = importlib.import_module(f"conformal{home}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"{name!r} was private to release 0.1.")


def calibrator_state(kind: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the pickled state of a calibrator, with a header of format 1."""
    old = dict(attributes)
    recipe, scorer, options = old.pop("_recipe"), old.pop("_scorer", None), old.pop("_options")
    read_state, own_names = _STATES[kind]
    own = SimpleNamespace(**{name: old.pop(f"_{name}", None) for name in own_names.split()})
    state, arrays = read_state(own) if scorer or getattr(own, "cut", None) else (None, {})
    header = {
        "version": 1,
        "calibrator": kind,
        "options": dict(options),
        "score": None,
        "classes": _items(recipe.classes),
        "scoring": dict(recipe.options),
        "schema": scorer and _schema(scorer.schema),
        "state": state,
    }
    arrays = {name: array for name, array in arrays.items() if array is not None}
    return {"header": header, "arrays": arrays, "score": recipe.score, "attributes": old}


def result_state(old: dict[str, Any]) -> dict[str, Any]:
    classes = old.get("_classes")
    basis = {
        "alpha": old["alpha"],
        "n_calibration": old["n_calibration"],
        "cell_sizes": old.get("_effective_n") and np.array([[old["_effective_n"]]]),
        "promised": old.get("_promised", True),
        "joint": old.get("_joint", True),
        "classes": None if classes is None else classes.array,
    }
    names = old.keys() & {"mask", "is_valid", "lower", "upper", "outer", "inner"}
    return {"version": 2, "basis": basis, "arrays": {name: old[name] for name in names}}


def snapshot_state(old: dict[str, Any]) -> dict[str, Any]:
    scorer, groups = old["_scorer"], old["_groups"]
    return {
        "version": 2,
        "thresholds": old["thresholds"],
        "n_calibration": old["n_calibration"],
        "alpha": old["alpha"],
        "groups": _items(groups),
        "cell_sizes": None,
        "score": scorer.score,
        "options": dict(scorer.options),
        "data": schema_from_1(_schema(scorer.schema), groups=groups is not None, weights=False),
    }


def wrapper_state(old: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a scikit-learn wrapper."""
    if "_models" not in old:
        return old
    kind = old["calibrator_"].score.input
    models = [
        each._asdict() if isinstance(each, _Model) else {"point": each, "input": kind}
        for each in old["_models"]
    ]
    return {**old, "_models": models}


def _items(labels: Labels | None) -> list[Any] | None:
    return None if labels is None else list(labels.items)


def _schema(schema: Any) -> dict[str, Any]:
    return {
        **vars(schema),
        "classes": _items(schema.classes),
        "precisions": sorted(schema.precisions),
    }


def _split(own: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    arrays = {
        name: np.concatenate([getattr(part, name) for part in own.parts])
        for name in ("scores", "labels", "weights")
        if getattr(own.parts[0], name) is not None
    }
    if own.parts[0].groups is None:
        return {"groups": None}, arrays
    groups = Coded.join([Coded(part.groups, part.group_codes) for part in own.parts])
    return {"groups": _items(groups.labels)}, arrays | {"group_codes": groups.codes}


def _online(own: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    trackers = [tracker for series in own.series for tracker in series]
    return {"n": own.n, "groups": _items(own.groups)}, {
        "counts": np.array([[len(each.scores), each.judged, each.missed] for each in trackers]),
        "estimates": np.array([each.estimate for each in trackers], float),
        "scores": np.array([score for each in trackers for score in each.scores], float),
    }


def _cross(own: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    arrays = {"scores": own.scores, "folds": own.codes, "out_of_bag": own.out_of_bag}
    return {"models": _items(own.models)}, arrays


def _risk(own: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    state = {"n": own.n, "n_labels": own.n_labels, "threshold": own.threshold}
    return state, {"scores": own.scores, "shares": own.shares}


def _rejector(own: SimpleNamespace) -> tuple[dict[str, Any], dict[str, Any]]:
    return {"cut": list(own.cut), "n": own.n, "n_right": own.n_right}, {}


# For each calibrator, what reads its state, and the private attributes that held it.
_STATES = {
    "Calibrator": (_split, "parts reference has_warned unjudged"),
    "CQRCalibrator": (_split, "parts reference has_warned unjudged"),
    "OnlineCalibrator": (_online, "groups series table n"),
    "CrossCalibrator": (_cross, "scores codes models out_of_bag"),
    "RiskCalibrator": (_risk, "scores shares n threshold n_labels"),
    "Rejector": (_rejector, "cut n n_right"),
}
