"""Replaces orbitalc's files in a folder as one step, and leaves the user's own alone.

The new files enter with one rename, as a hidden folder. Then the old ones go, and only then do the
new ones take their places, so the two never mix. Whoever finds the hidden folder finishes the job.
"""

from __future__ import annotations

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orbitalc.errors import InputError
from orbitalc.files.checksums import checksum, files_in, holds, unchanged
from orbitalc.files.scratch import locked, scratch_folder

_PENDING = ".orbitalc-pending"
_NEW, _OLD = "new", "old.json"

# The files in a folder that an earlier run wrote, and that nobody has edited.
Owned = Callable[[Path], Collection[str]]


@contextmanager
def replacing(destination: Path, owned: Owned) -> Iterator[Path]:
    """An empty folder whose files replace the owned ones only if the block succeeds."""
    destination = destination.resolve()
    with scratch_folder(destination) as pending:
        (fresh := pending / _NEW).mkdir()
        yield fresh
        destination.parent.mkdir(parents=True, exist_ok=True)
        if not _becomes(fresh, destination):
            with held(destination):
                _replace(pending, destination, owned(destination))


def settle(folder: Path) -> None:
    """Waits for a replacement that is under way, or finishes one that was killed."""
    if _is_pending(folder):
        with held(folder):
            pass


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """No replacement is under way in this folder, or starts, during the block."""
    with locked(folder):
        _finish(folder.resolve())
        yield


def refuse_foreign(folder: Path, names: Collection[str]) -> None:
    if names:
        raise InputError(
            f"{folder} holds {', '.join(sorted(names))}, which orbitalc did not write or which "
            "changed since; move or delete that, or choose another folder"
        )


def _is_pending(folder: Path) -> bool:
    return (folder / _PENDING).is_dir() and not (folder / _PENDING).is_symlink()


def _becomes(fresh: Path, destination: Path) -> bool:
    try:
        return not destination.exists() and bool(fresh.rename(destination))
    except OSError:
        if not destination.is_dir():
            raise
        return False  # another run made it first


def _replace(pending: Path, destination: Path, owned: Collection[str]) -> None:
    fresh = pending / _NEW
    blocked = (name for name in files_in(fresh) if name not in owned)
    refuse_foreign(
        destination, {x for name in blocked if (x := _obstacle(name, fresh, destination))}
    )
    old = {name: checksum(destination / name) for name in owned}
    (pending / _OLD).write_text(json.dumps(old), encoding="ascii")
    try:
        pending.rename(destination / _PENDING)
        _finish(destination)
    except KeyboardInterrupt:  # there is no way back, and the rest takes a moment
        _finish(destination)
        raise


def _finish(folder: Path) -> None:
    """It can start again after any step. It overwrites nothing, as it may be a stranger's."""
    pending = folder / _PENDING
    if not _is_pending(folder):
        return
    if holds(pending, _OLD):
        for name in unchanged(folder, _old_files(pending)):
            (folder / name).unlink()
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # it is not empty
                    (folder / parent).rmdir()
        (pending / _OLD).unlink()
    fresh = pending / _NEW
    for name in files_in(fresh):
        if holds(pending, f"{_NEW}/{name}") and not _obstacle(name, fresh, folder):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (fresh / name).replace(folder / name)
    shutil.rmtree(pending)


def _old_files(pending: Path) -> list[tuple[str, str]]:
    try:
        return list(json.loads((pending / _OLD).read_bytes()).items())
    except (ValueError, AttributeError, RecursionError):
        raise InputError(f"{pending} is damaged; delete it, and write the folder again") from None


def _obstacle(name: str, fresh: Path, destination: Path) -> str | None:
    """What is in the way of a new file: another file, or anything but a folder above it."""
    for parent in Path(name).parents[:-1]:
        path = destination / parent
        if path.is_symlink() or path.is_file():
            return parent.as_posix()
    path = destination / name
    is_same = path.is_file() and filecmp.cmp(fresh / name, path, False)
    return name if os.path.lexists(path) and not is_same else None
