"""The saved file: an .npz of plain arrays and one JSON header."""

import io
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from conformal._arrays import BLOCK_BYTES
from conformal._format import values
from conformal._format.header import FORMAT, Header, require_known_version
from conformal._format.migrations import upgrade
from conformal._typing import Array, File

MAX_HEADER_BYTES = 64 * 2**20


def write(destination: File, header: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps(values.encode(header)).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError("The labels and options take over 64 MB. Use shorter labels.")
    with _writing(destination) as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


@contextmanager
def _writing(path: File) -> Iterator[IO[bytes]]:
    """Write beside the target and rename, so that a crash never leaves half a file."""
    if not isinstance(path, str | os.PathLike):
        _require_binary(path, "write")
        yield (buffer := io.BytesIO())
        path.write(buffer.getvalue())
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is a folder or a device. Name a file.")
    # A rename would replace a read-only file, and root may write to any.
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot save to {path}: it is read-only. Name another file.")
    scratch = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with scratch.open("xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def read(path: File) -> tuple[Header, dict[str, Array]]:
    """Return a file of any version in today's. No size that it declares is taken on trust."""
    with _reading(path) as file:
        start, size = file.read(4), file.seek(0, os.SEEK_END)
        foreign = ValueError(f"{path} is a foreign file, not a calibrator written by save().")
        if not b"PK\x03\x04".startswith(start):
            raise foreign
        with reporting_damage(path):
            archive = zipfile.ZipFile(file)
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            _require_whole_directory(file, len(members))
        if "header" not in members:
            raise foreign
        if members["header"].file_size > MAX_HEADER_BYTES + 128:
            raise ValueError(f"{path} has a header of over 64 MB, which save() never writes.")
        with reporting_damage(path):
            if sum(info.file_size for info in members.values()) > size:
                raise ValueError("it declares more data than it holds; was it recompressed?")
            header = json.loads(_read_array(archive, members.pop("header")).tobytes())
        if not isinstance(header, dict) or header.get("format") != FORMAT:
            raise foreign
        require_known_version(header.get("version"), path)
        with reporting_damage(path):
            arrays = {name: _read_array(archive, info) for name, info in members.items()}
            return upgrade(values.decode(header), arrays)


def _reading(path: File) -> IO[bytes]:
    if isinstance(path, str | bytes | os.PathLike):
        return open(path, "rb")
    _require_binary(path, "read")
    return io.BytesIO(path.read())


def _require_binary(file: object, method: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"Cannot {method} {file!r}. Pass a path, or a file open in binary mode.")


@contextmanager
def reporting_damage(
    path: File, cause: str = "is cut short or damaged", remedy: str = "Copy or save it again."
) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise
    except Exception as error:  # zip, JSON and NumPy each have their own ways to fail
        raise ValueError(f"{path} {cause} ({type(error).__name__}: {error}). {remedy}") from error


def _require_whole_directory(file: IO[bytes], n_members: int) -> None:
    """No checksum covers a zip's directory, in which one damaged entry can swallow the next."""
    file.seek(-22, os.SEEK_END)
    end = file.read()
    if end.startswith(b"PK\x05\x06") and int.from_bytes(end[10:12], "little") != n_members:
        raise ValueError("its directory has lost an array")


def _read_array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Array:
    with archive.open(info) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"{info.filename} is not a version 1.0 .npy array")
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in "biuf":
            raise ValueError(f"{info.filename} holds {dtype}, not numbers")
        if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
            raise ValueError(f"{info.filename} declares a size that the file does not back")
        data = bytearray()
        while chunk := member.read(BLOCK_BYTES):
            data += chunk
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
