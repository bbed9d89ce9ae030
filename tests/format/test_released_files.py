"""Files that a release wrote give the answers that they gave then."""

import json
import pickle
from pathlib import Path
from unittest.mock import ANY

import joblib
import numpy as np
import pytest

import conformal
from saved_objects import CASES, plain

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("v*/objects"))
FILES = [path for folder in FOLDERS for path in sorted(folder.iterdir()) if path.suffix != ".json"]
READERS = {
    ".npz": conformal.load,
    ".joblib": joblib.load,
    ".pkl": lambda path: pickle.loads(path.read_bytes()),
}
# Release 0.2 gave every monitor the same noise. The evidence of the eight rows in these files
# stands, and so does the alarm. The next eight get the corrected noise.
CORRECTED = {("v2", "drift"), ("v2", "drift_without_a_score")}
# Release 0.2 misjudged the scales of forecasts, so later intervals differ a little.
REBUILT = {("v2", "forecasts")}

pytestmark = pytest.mark.filterwarnings(
    "ignore:Trying to unpickle estimator", "ignore:The threshold at alpha=0.1 is infinite"
)


def flat(answer):
    return [leaf for part in answer for leaf in flat(part)] if type(answer) is list else [answer]


def files(*, rebuilt):
    chosen = [path for path in FILES if ((path.parts[-3], path.stem) in REBUILT) == rebuilt]
    return pytest.mark.parametrize("path", chosen, ids=lambda p: f"{p.parts[-3]}/{p.name}")


@files(rebuilt=False)
def test_the_answers_stand_also_after_another_trip(path):
    expected = flat(json.loads((path.parent / "answers.json").read_text())[path.stem])
    # Another platform's exp and linear algebra may differ in the last bits.
    expected = [pytest.approx(leaf, 1e-12) if type(leaf) is float else leaf for leaf in expected]
    if (path.parts[-3], path.stem) in CORRECTED:
        expected[8:16] = [ANY] * 8
    stored = READERS[path.suffix](path)
    for copy in pickle.loads(pickle.dumps(stored)), stored:
        assert flat(plain(CASES[path.stem][1](copy))) == expected


@files(rebuilt=True)
def test_a_forecast_stream_of_format_2_goes_on_with_its_whole_record(path):
    bands, by_horizon, outstanding = json.loads((path.parent / "answers.json").read_text())[
        path.stem
    ]
    stored = READERS[path.suffix](path)
    for copy in pickle.loads(pickle.dumps(stored)), stored:
        found = CASES[path.stem][1](copy)
        np.testing.assert_allclose(found[0], bands, atol=0.15 * np.diff(bands).mean())
        np.testing.assert_allclose(found[1].iloc[:, :4], np.array(by_horizon)[:, :4], 1e-12)
        # At the third horizon, all that has been judged was issued by release 0.2.
        np.testing.assert_allclose(found[1].winkler[2::3], np.array(by_horizon)[2::3, 4], 1e-12)
        assert found[2] == outstanding


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(FOLDERS[1].glob("*.npz")) if ("v2", path.stem) not in REBUILT],
    ids=lambda path: path.stem,
)
def test_a_file_of_format_2_is_written_again_as_it_was(path, tmp_path):
    conformal.load(path).save(tmp_path / "again.npz")
    with np.load(path) as old, np.load(tmp_path / "again.npz") as new:
        then, now = (json.loads(file["header"].tobytes()) for file in (old, new))
        assert sorted(old) == sorted(new)
        for name in then["arrays"]:
            np.testing.assert_array_equal(old[name], new[name], strict=True)
    assert now["scoring"] == then["scoring"]
    for part in "options", "state":
        assert {name: now[part][name] for name in then[part]} == then[part]
