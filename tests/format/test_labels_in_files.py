"""Every label that `fit` accepts survives saving, or `save` refuses it."""

import datetime as dt
import decimal
import fractions
import os
import shutil
import uuid
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import conformal
from conformal import Calibrator, OnlineCalibrator

HOURS = pd.date_range("2025-10-26 01:00", periods=3, freq="h", tz="Europe/Paris")  # 02:00 twice
NANOS = np.datetime64("2025-01-01", "ns") + np.arange(3)
MONTHS = pd.to_datetime(["2025-01-15", "2025-04-15", "2025-08-15"])
KINDS = {
    "repeated hour": pd.Series(HOURS),
    "repeated hour, by dateutil": pd.Series(HOURS.tz_convert("dateutil/Europe/Paris")),
    "repeated hour, in polars": pl.from_pandas(pd.Series(HOURS)),
    "zoned": [
        dt.datetime(2025, 10, 26, h, tzinfo=ZoneInfo("Europe/Paris"), fold=1) for h in (1, 2, 3)
    ],
    "date bins": pd.cut(pd.Series(MONTHS), 3),
    "date bins across a change of the clocks": pd.cut(
        pd.Series(MONTHS.tz_localize("Europe/Paris")), 3
    ),
    "bins of durations": pd.cut(pd.Series(MONTHS - MONTHS[0]), 3),
    "nanoseconds": NANOS,
    "nanoseconds, listed": pd.Series(NANOS).tolist(),
    "nanoseconds, zoned": pd.Series(NANOS).dt.tz_localize("UTC"),
    "nanosecond durations": pd.Series(NANOS - NANOS[0]),
    "times of day": [dt.time(hour, 30) for hour in range(3)],
    "a time beside a name": pd.DataFrame({"hour": HOURS, "shop": "a"}),
    "decimals": [decimal.Decimal("1.10"), fractions.Fraction(1, 3), uuid.UUID(int=1)],
}


@pytest.mark.parametrize("groups", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("kind", [Calibrator, OnlineCalibrator])
def test_three_groups_stay_three(kind, groups, tmp_path):
    kind("absolute_difference", 0.5).fit([0, 0, 0], [1, 2, 3], groups=groups).save(
        tmp_path / "saved"
    )
    found = conformal.load(tmp_path / "saved").predict([0, 0, 0], groups=groups)
    assert found.upper == pytest.approx([1, 2, 3])


def test_a_moment_is_one_label_in_every_container():
    calibrator = Calibrator("absolute_difference", 0.5).fit([0, 0, 0], [1, 2, 3], groups=NANOS)
    for groups in pd.Series(NANOS).tolist(), pl.Series(NANOS), list(NANOS):
        assert calibrator.predict([0, 0, 0], groups=groups).upper == pytest.approx([1, 2, 3])


@pytest.mark.parametrize(
    "label", [frozenset([1]), 1j, pd.Period("2025-01-01 00:00:00.000000001", "ns")]
)
def test_a_label_that_would_not_come_back_is_refused(label, tmp_path):
    calibrator = Calibrator("absolute_difference", 0.5).fit(
        [0], [1], groups=np.array([label], object)
    )
    try:
        calibrator.save(tmp_path / "saved")
    except TypeError as error:
        assert "Cannot save" in str(error)
        assert not list(tmp_path.iterdir())
    else:
        assert list(conformal.load(tmp_path / "saved").threshold_) == [label]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_damaged_directory_never_loads_as_something_else(version, tmp_path):
    source = Path(__file__).parents[1] / f"fixtures/{version}/objects/classes_groups_weights.npz"
    whole, path = source.read_bytes(), Path(shutil.copy(source, tmp_path))
    expected, refused = repr(conformal.load(source).threshold_), 0
    for at in range(whole.index(b"PK\x01\x02"), len(whole)):
        for bit in 1, 8, 64:
            path.write_bytes(whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :])
            try:
                loaded = conformal.load(path)
            except ValueError:
                refused += 1
            else:
                assert repr(loaded.threshold_) == expected, f"byte {at}"
    assert refused > 100


def test_overwriting_keeps_the_mode_and_respects_read_only(tmp_path):
    path, calibrator = tmp_path / "saved", Calibrator("absolute_difference", 0.5).fit([0], [1])
    path.touch(0o600)
    calibrator.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    with pytest.raises(PermissionError, match="read-only"):
        calibrator.fit([0], [2]).save(path)
    assert conformal.load(path).threshold_ == 1
    os.mkfifo(tmp_path / "pipe")
    for target in tmp_path / "pipe", tmp_path:
        with pytest.raises(OSError, match="folder or a device"):
            calibrator.save(target)
