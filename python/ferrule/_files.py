"""Writing a file so that it is either whole or untouched."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ferrule._errors import Error

StrPath = str | os.PathLike[str]


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[BinaryIO]:
    """Yields a new file that takes the place of `path` once the block has ended well."""
    target = Path(os.path.realpath(path))  # A symbolic link stays, and its target is replaced.
    temporary = target.parent / f".ferrule-{secrets.token_hex(8)}.tmp"
    try:
        if os.fsdecode(path).endswith("/") or (target.exists() and not target.is_file()):
            raise Error(f"cannot write {os.fspath(path)}: it is not a regular file")
        with temporary.open("xb") as file:
            with suppress(OSError):  # There may be no older file, or no modes on this file system.
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
