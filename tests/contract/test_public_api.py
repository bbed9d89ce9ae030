"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest

from public_api import parameters, public_objects

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("v*/api.json"))
TODAY = dict(public_objects())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.parent.name)
def test_released_names_and_arguments_remain(release):
    released = json.loads(release.read_text())
    assert not released.keys() - TODAY.keys()
    for path, then in released.items():
        if then is None:
            continue
        now = parameters(TODAY[path])
        by_position = [parameter for parameter in then if parameter[1].startswith("POSITIONAL")]
        assert now[: len(by_position)] == by_position, path
        assert all(parameter in now for parameter in then), path
        added = [parameter for parameter in now if parameter not in then]
        assert all(default or kind.startswith("VAR") for _, kind, default in added), path
