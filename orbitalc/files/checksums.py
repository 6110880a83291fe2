"""Tells the files that orbitalc wrote from those that somebody has changed or added."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path


def files_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in files_in(folder)}


def unchanged(folder: Path, listed: Iterable[tuple[str, str]]) -> set[str]:
    """The names among these pairs of name and checksum that the folder holds as listed."""
    return {name for name, sha in listed if holds(folder, name) and checksum(folder / name) == sha}


def holds(folder: Path, name: str) -> bool:
    """A list may be a stranger's, so a name that leads out of the folder names no file."""
    path = folder.resolve() / name
    try:
        inside = not Path(name).is_absolute() and path.parent.resolve() == path.parent
        return inside and path.is_file()
    except (OSError, ValueError):  # no file can have that name
        return False


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
