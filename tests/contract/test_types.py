"""What a type checker and `help` tell a user."""

import inspect
import re
import typing
from pathlib import Path

import pytest
from mypy import api

import conformal
from conformal.scores import _names
from problems import BUILT_IN, problem
from public_api import public_objects

CALLABLES = {
    path: function
    for path, value in public_objects()
    if inspect.isfunction(function := getattr(value, "fget", getattr(value, "__func__", value)))
}
PROPERTIES = {path for path, value in public_objects() if isinstance(value, property)}


def test_mypy_knows_each_result(tmp_path):
    # Reading these libraries would take a minute, and none of their types reaches the user.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nfollow_imports = silent\n"
        "[mypy-jax.*,torch.*,array_api_compat.*,ml_dtypes.*]\nfollow_imports = skip\n"
    )
    program = Path(__file__).with_name("typed_program.py")
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path, program]
    report, errors, status = api.run(list(map(str, options)))
    assert status == 0, report + errors


def test_each_built_in_name_is_typed_as_its_result(rng):
    kinds = {
        conformal.PredictionSets: _names.SetScoreName,
        conformal.Intervals: _names.IntervalScoreName,
        conformal.Boxes: _names.BoxScoreName,
    }
    for name in BUILT_IN:
        y_pred, y = problem(name, rng, 50)
        result = conformal.Calibrator(name).fit(y_pred, y).predict(y_pred)
        assert name in typing.get_args(kinds[type(result)])


def test_only_load_returns_any():
    untyped = {
        path.split(":")[1]
        for path, function in CALLABLES.items()
        if function.__annotations__.get("return", typing.Any) is typing.Any
    }
    assert untyped == {"load"}  # only the file knows its class


@pytest.mark.parametrize("path", sorted(CALLABLES.keys() - PROPERTIES))
def test_the_docstring_gives_the_arguments_and_the_result(path):
    function = CALLABLES[path]
    module, name = path.split(":")
    owner = __import__(module, fromlist=["*"])
    for part in name.split("."):
        owner = getattr(owner, part)
    text = inspect.getdoc(owner)
    for parameter in inspect.signature(function).parameters.keys() - {"self", "cls"}:
        assert re.search(rf"^ +\**{parameter}: ", text, re.MULTILINE), parameter
    assert ("Returns:" in text) == (function.__annotations__["return"] is not None)
