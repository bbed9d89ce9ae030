"""Opens saved calibrators."""

from typing import Any

from conformal import calibrators
from conformal._format import archive
from conformal._format.header import ScoreRecord, plain
from conformal._typing import FilePath
from conformal.scores._base import Score
from conformal.scores._registry import from_record

__all__ = ["load"]


def load(path: FilePath) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. Nothing in it is executed.

    A score of your own must be registered first, under the name that it was saved with.

    Args:
        path: The file.

    Returns:
        The calibrator, of whichever class was saved.
    """
    header, arrays = archive.read(path)
    if header.calibrator not in calibrators.__all__:
        raise ValueError(
            f"{path} holds a {header.calibrator!r}, which this release lacks. Upgrade conformal."
        )
    score = _score(header.scoring.score, path) if header.scoring and header.scoring.score else None
    loaded = object.__new__(getattr(calibrators, header.calibrator))
    with archive.reporting_damage(path):
        loaded.__setstate__(
            {"header": plain(header), "arrays": arrays, "score": score, "attributes": {}}
        )
    return loaded


def _score(record: ScoreRecord, path: FilePath) -> Score:
    try:
        return from_record(record)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{path} names the score {record.name!r}, which is not registered here with those "
            f"options. {error}"
        ) from error
