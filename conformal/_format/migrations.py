"""Brings the header and arrays of any earlier format up to date, one version at a time."""

from typing import Any, TypeAlias

import numpy as np

from conformal._format.header import VERSION, Header
from conformal._typing import Array

Contents: TypeAlias = tuple[dict[str, Any], dict[str, Array]]


def upgrade(header: dict[str, Any], arrays: dict[str, Array]) -> tuple[Header, dict[str, Array]]:
    while header["version"] != VERSION:
        if header["version"] not in _STEPS:
            raise ValueError(f"unknown format version {header['version']!r}")
        header, arrays = _STEPS[header["version"]](header, arrays)
    current = Header(**header)
    if set(current.arrays) != arrays.keys():
        raise ValueError(f"it should hold the arrays {current.arrays}, but holds {list(arrays)}")
    return current, arrays


def schema_from_1(schema: dict[str, Any], *, groups: bool, weights: bool) -> dict[str, Any]:
    schema = dict(schema)
    given = {"groups": groups, "ids": schema.pop("has_ids"), "weights": weights}
    schema["per_row"] = [name for name in given if given[name]]
    schema["backend_precision"] = schema.pop("jax_precision")
    return schema | {"other_names": (), "masks": False, "portable_softmax": False}


def _from_1(old: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    state, schema, score = old["state"], old["schema"], old["score"]
    arrays = {"groups" if name == "group_codes" else name: array for name, array in arrays.items()}
    if schema is not None:
        has_groups = state.get("groups") is not None
        schema = schema_from_1(schema, groups=has_groups, weights="weights" in arrays)
    if state is not None and old["calibrator"] in ("Calibrator", "CQRCalibrator"):
        state = {"labels": {} if state["groups"] is None else {"groups": state["groups"]}}
    if state is not None and old["calibrator"] == "OnlineCalibrator":
        by_series = arrays["counts"].reshape(len(state["groups"] or [None]), -1, 3)
        arrays |= {"rows": by_series.max(axis=(1, 2)), "lags": np.zeros(len(arrays["counts"]))}
        arrays["experts"] = np.zeros((0, 2))
    return {
        "version": 2,
        "calibrator": old["calibrator"],
        "options": old["options"],
        "scoring": {
            "score": score and score | {"built_in": None},
            "options": old["scoring"],
            "classes": old["classes"],
            "data": schema,
        },
        "state": state,
        "arrays": list(arrays),
    }, arrays


def _from_2(old: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    return old | {"version": 3, "built_in": True, "attributes": {}}, arrays


_STEPS = {1: _from_1, 2: _from_2}
