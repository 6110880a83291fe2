"""Work is done beside its destination and renamed into place, so nobody sees half of it."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orbitalc.errors import InputError

# A folder's lock does not reach the other machines that share a disk, so each clears its own.
_PREFIX = f".orbitalc-{zlib.crc32(platform.node().encode()):08x}-"
_WORK = "work"


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Keeps other processes and threads out. The lock ends with its holder, even in a kill."""
    if sys.platform == "win32":  # it has no locks on folders
        if not wait:
            raise BlockingIOError
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(handle)


def writable_home(folder: Path) -> Path:
    """The folder, or the nearest one above it that exists."""
    home = next(path for path in (folder, *folder.parents) if path.exists())
    if not home.is_dir():
        raise InputError(f"{home} is a file, not a folder; choose another output")
    if not os.access(home, os.W_OK):
        raise InputError(f"the folder {home} cannot be written to; choose another output")
    return home


@contextmanager
def scratch_folder(near: Path) -> Iterator[Path]:
    """An empty folder on the disk of `near`, which need not exist yet. It may be renamed."""
    home = writable_home(near)
    _clear_abandoned(home)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=home) as holder, locked(Path(holder)):
        (work := Path(holder, _WORK)).mkdir()
        yield work


def _clear_abandoned(home: Path) -> None:
    """What a killed process left. A holder without its work folder may be about to be locked."""
    for work in home.glob(f"{_PREFIX}*/{_WORK}"):
        with suppress(OSError), locked(work.parent, wait=False):
            shutil.rmtree(work.parent)


def write_whole(path: Path, content: bytes) -> None:
    """An earlier file stays until all of the new one is on the disk."""
    with scratch_folder(path.parent) as scratch:
        with (staged := scratch / path.name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(path)
