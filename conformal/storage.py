"""Opens saved calibrators."""

import io
from typing import Any, TypeVar, overload

from conformal._format import archive
from conformal._format.header import ScoreRecord, plain
from conformal._format.values import Part, with_leaves_changed
from conformal._typing import File
from conformal.calibrators._registry import saved_class
from conformal.scores._base import Score
from conformal.scores._registry import from_record

__all__ = ["load"]

C = TypeVar("C")


@overload
def load(path: File, *, expect: None = None) -> Any: ...
@overload
def load(path: File, *, expect: type[C]) -> C: ...
def load(path: File, *, expect: type[C] | None = None) -> Any:
    """Open a file that `save` wrote, in this release or an earlier one. Nothing in it is executed.

    A score or calibrator of your own must be registered first, under the name that it was saved by.

    Args:
        path: The file's path, or a binary file that is open for reading.
        expect: The class that the file must hold. A type checker then knows the result.

    Returns:
        The calibrator, of whichever class was saved.
    """
    header, arrays = archive.read(path)
    kind = saved_class(header, path)
    if expect is not None and not issubclass(kind, expect):
        raise TypeError(f"{path} holds a {kind.__name__}, and not a {expect.__name__}.")
    score = _score(header.scoring.score, path) if header.scoring and header.scoring.score else None

    def fetched(value: Any) -> Any:
        if not isinstance(value, Part):
            return value
        array = arrays.pop(value.name)
        return load(io.BytesIO(array.tobytes())) if value.name.startswith("file-") else array

    fields = with_leaves_changed(plain(header), fetched) | {"arrays": list(arrays)}
    loaded = object.__new__(kind)
    changed = f"does not fit {kind.__name__} as it is now", "Restore the fields that it had."
    with archive.reporting_damage(path, *() if header.built_in else changed):
        attributes = fields["attributes"]
        loaded.__setstate__(
            {"header": fields, "arrays": arrays, "score": score, "attributes": attributes}
        )
    return loaded


def _score(record: ScoreRecord, path: File) -> Score:
    try:
        return from_record(record)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{path} names the score {record.name!r}, which is not registered here with those "
            f"options. {error}"
        ) from error
