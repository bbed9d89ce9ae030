"""Sends the arguments of a wrapper's fit to its estimators and its splitter."""

import inspect
from typing import Any

from sklearn import get_config
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object, process_routing
from sklearn.utils.validation import has_fit_parameter

from conformal._errors import warn

Params = dict[str, Any]


def route(wrapper: Any, estimators: Params, groups: Any, params: Params) -> dict[str, Params]:
    """Return the arguments for each estimator's fit, and for the "splitter"."""
    if _is_routing() and (params or groups is not None):
        try:
            routed = process_routing(wrapper, "fit", groups=groups, **params)
        except (UnsetMetadataPassedError, TypeError) as error:
            warn(f"Metadata could not be routed, so it goes wherever it is not declined. {error}")
        else:
            split = {key: value for key, value in routed.splitter.split.items() if key != "groups"}
            return {"splitter": split} | {name: dict(routed[name].fit) for name in estimators}
    by_estimator: dict[str, Params] = {"splitter": {}}
    for name, estimator in estimators.items():
        own = params if name == "estimator" else _accepted(estimator, params)
        by_estimator[name] = _with_weights_placed(estimator, _not_declined(estimator, own))
        if groups is not None and _splits_by_group(estimator):
            by_estimator[name]["groups"] = groups
    return by_estimator


def check_nothing_to_route(groups: Any, params: Params) -> None:
    """A prefit model is neither split nor fitted."""
    advice = 'With cv="prefit" nothing is split or fitted. Pass only X, y and any coverage_groups.'
    if params.keys() - {"sample_weight"} or (groups is not None and not _is_routing()):
        raise ValueError(advice)
    if params.get("sample_weight") is not None:
        warn(f"sample_weight was not used. {advice}")


def _is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _takes(estimator: Any, name: str) -> bool:
    parameters = inspect.signature(estimator.fit).parameters.values()
    return has_fit_parameter(estimator, name) or any(p.kind is p.VAR_KEYWORD for p in parameters)


def _accepted(helper: Any, params: Params) -> Params:
    """Return those of the estimator's fit arguments that a helper of another class takes too."""
    return {name: value for name, value in params.items() if _reaches(helper, name)}


def _reaches(estimator: Any, name: str) -> bool:
    if not isinstance(estimator, Pipeline) or name == "sample_weight":
        return _takes(estimator, name)
    if _is_routing():
        return bool(get_routing_for_object(estimator).consumes("fit", [name]))
    step, _, own_name = name.partition("__")
    return step in estimator.named_steps and _reaches(estimator[step], own_name)


def _not_declined(estimator: Any, params: Params) -> Params:
    if not _is_routing():
        return params
    requests = getattr(getattr(get_routing_for_object(estimator), "fit", None), "requests", {})
    return {name: value for name, value in params.items() if requests.get(name) is not False}


def _with_weights_placed(estimator: Any, params: Params) -> Params:
    """A pipeline's weights are for its last step."""
    params, prefix = dict(params), ""
    if (weights := params.pop("sample_weight", None)) is None:
        return params
    while isinstance(estimator, Pipeline) and not _is_routing():
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    if _takes(estimator, "sample_weight"):
        return {f"{prefix}sample_weight": weights} | params
    warn(f"{type(estimator).__name__} takes no sample_weight, so it was fitted without.")
    return params


def _splits_by_group(estimator: Any) -> bool:
    splitter = get_routing_for_object(getattr(estimator, "cv", None))
    return bool(splitter.consumes("split", ["groups"])) and _takes(estimator, "groups")
