"""The docs and examples run, and their tables agree with the code."""

import ast
import importlib
import re
import runpy
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import conformal
from problems import BUILT_IN, documented_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted([*ROOT.glob("scores/*.py"), *ROOT.glob("calibrators/*.py")])


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_code_blocks_run(page, scratch):
    namespace = {"__name__": "__main__"}
    for block in code_blocks(page):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_examples_run_and_are_listed(example, scratch, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out
    assert f"({example.name})" in (example.parent / "README.md").read_text("utf-8")


def test_every_score_has_its_row_and_its_defaults():
    rows = {row[0]: row[3] for row in documented_table("Scores")[2:]}
    assert sorted(rows) == BUILT_IN
    for name, cell in rows.items():
        defaults = {key: ast.literal_eval(text) for key, text in re.findall(r"(\w+)=([^`]+)", cell)}
        assert defaults == dict(conformal.get_score(name))


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: conformal\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    modules = [
        importlib.import_module(f"conformal.{n}") for n in listed if n not in conformal.__all__
    ]
    assert set(conformal.__all__) <= {*listed, *(name for m in modules for name in m.__all__)}
