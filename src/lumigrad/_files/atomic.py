"""Replacing files so that a failure leaves the old ones whole, and the errors of file access."""

from __future__ import annotations

import contextlib
import os
import secrets
import stat
import time
from collections.abc import Mapping

from .._core.errors import ArgumentTypeError, LumigradError
from .._core.typing import FilePath

PATH_TYPES = (str, bytes, os.PathLike)  # `FilePath`, for isinstance
_RENAME_PAUSES = (0.01,) * 100 + (0.1,) * 40  # in seconds


class StorageError(LumigradError, OSError):
    """The operating system could not read or write a file."""


class MissingFileError(StorageError, FileNotFoundError):
    """A file or its folder does not exist."""


def replace_files(contents: Mapping[str, bytes]) -> None:
    """Give each file its new contents, or leave it as it was. None is replaced until all have
    been written."""
    staged: dict[str, tuple[str, str]] = {}
    try:
        for name, data in contents.items():
            path = os.path.realpath(name)
            partial = f".lumigrad-{secrets.token_hex(8)}.partial"
            staged[name] = os.path.join(os.path.dirname(path), partial), path
            _stage(*staged[name], data)
        for name in contents:
            _rename(*staged[name])
    except OSError as error:
        raise storage_error(error, "nothing was written", name) from error
    finally:
        for temporary, _ in staged.values():
            with contextlib.suppress(OSError):
                os.remove(temporary)


def _stage(temporary: str, path: str, data: bytes) -> None:
    """Write the file that is to replace `path`, with the same permissions."""
    with open(temporary, "xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    with contextlib.suppress(FileNotFoundError):
        previous = os.stat(path).st_mode
        if not stat.S_ISREG(previous):
            raise OSError(None, "Not a regular file")
        os.chmod(temporary, stat.S_IMODE(previous))


def _rename(source: str, destination: str) -> None:
    """Windows refuses while any process has either file open. Readers and virus scanners soon
    close it, so this waits for them."""
    for pause in _RENAME_PAUSES:
        try:
            return os.replace(source, destination)
        except PermissionError as error:
            if not hasattr(error, "winerror"):
                raise
            refusal = error
        time.sleep(pause)
    cause = "The file is read-only or open in a program. Close it there, or use another name"
    raise PermissionError(refusal.errno, cause) from refusal


def file_name(path: FilePath) -> str:
    if not isinstance(path, PATH_TYPES):
        raise ArgumentTypeError(
            f"expected a file's path, got {type(path).__name__}. The path is the first argument."
        )
    return os.fsdecode(path)


def storage_error(error: OSError, outcome: str, name: str) -> StorageError:
    kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
    return kind(error.errno, f"{error.strerror or error} ({outcome})", name)
