"""An artifact is a folder whose report.json lists the files that orbitalc wrote there."""

from __future__ import annotations

import filecmp
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orbitalc.errors import InputError
from orbitalc.targets import get_target
from orbitalc.targets.base import Runner, thread_count

FORMAT_VERSION = 1
REPORT_FILE = "report.json"
SOURCE_FILE = "source.onnx"
PRUNED_FILE = "pruned.onnx"
QUANTIZED_FILE = "quantized.onnx"

Report = dict[str, Any]
_NEEDED: dict[str, Any] = {
    **dict.fromkeys(("files", "details", "verification"), dict),
    "target": str,
    "input_shape": list,
    "pruning": dict | None,
}


@dataclass(frozen=True)
class Artifact:
    """A compiled model. It can stand in for its path."""

    path: Path
    report: Report

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Artifact({str(self.path)!r})"

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Artifact:
        path = Path(folder)
        try:
            report = json.loads((path / REPORT_FILE).read_bytes())
            version = int(report["format_version"])
        except OSError:
            raise InputError(
                f"{path} is not an artifact: it has no {REPORT_FILE}; "
                "give a folder that `orbitalc compile` wrote"
            ) from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path / REPORT_FILE} is damaged, or is not orbitalc's") from None
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade orbitalc to open it")
        if wrong := [
            key for key, kind in _NEEDED.items() if not isinstance(report.get(key, ...), kind)
        ]:
            raise InputError(f"{path / REPORT_FILE} is damaged: it has no valid {wrong[0]!r}")
        return cls(path, report)

    @property
    def reference(self) -> Path:
        """The model that the artifact must match."""
        return self.path / QUANTIZED_FILE if self.report.get("quantization") else self.float_model

    @property
    def float_model(self) -> Path:
        """The model before the compile quantized it."""
        return self.path / (PRUNED_FILE if self.report["pruning"] else SOURCE_FILE)

    def changed_files(self) -> list[str]:
        listed = self.report["files"].items()
        return [n for n, sha in listed if not _holds(self.path, n) or _sha(self.path / n) != sha]

    def runner(self, threads: int | None = None) -> Runner:
        target = get_target(self.report["target"])
        return target.open(self.path, self.report["details"], thread_count(threads))


def seal(folder: Path, report: Report) -> Report:
    """Writes report.json, with a checksum for each other file."""
    files = {name: _sha(folder / name) for name in _files(folder)}
    sealed = {"format_version": FORMAT_VERSION, **report, "files": files}
    (folder / REPORT_FILE).write_text(json.dumps(sealed, indent=2) + "\n", encoding="utf-8")
    return sealed


@contextmanager
def staged(destination: Path, source: Path | None) -> Iterator[Path]:
    """An empty folder whose files reach `destination` only if the block succeeds."""
    destination = destination.resolve()
    if destination.exists() and not destination.is_dir():
        raise InputError(f"the output {destination} is a file, not a folder")
    inside = source and source.resolve()
    if inside and inside.parent == destination and inside.name in _owned(destination):
        raise InputError(f"{source} would be replaced by its own output; choose another folder")
    home = destination if destination.exists() else destination.parent
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".orbitalc-", dir=home) as scratch:
        folder = Path(scratch, "artifact")
        folder.mkdir()
        yield folder
        if destination.exists():
            _replace_files(folder, destination)
        else:
            folder.rename(destination)


def _replace_files(folder: Path, destination: Path) -> None:
    """Moves the files in one by one, so that those the user keeps there are never touched."""
    owned, fresh = _owned(destination), set(_files(folder))
    obstacles = {_obstacle(name, folder, destination) for name in fresh - owned}
    if foreign := sorted(filter(None, obstacles)):
        raise InputError(
            f"{destination} holds {', '.join(foreign)}, which orbitalc did not write or which "
            "changed since; move or delete that, or choose another folder"
        )
    for name in sorted(fresh, key=lambda name: name == REPORT_FILE):
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).replace(destination / name)
    for name in owned - fresh:
        (destination / name).unlink()
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # it is not empty
                (destination / parent).rmdir()


def _obstacle(name: str, folder: Path, destination: Path) -> str | None:
    """What is in the way of a new file: another file, or anything but a folder above it."""
    for parent in Path(name).parents[:-1]:
        path = destination / parent
        if path.is_symlink() or path.is_file():
            return parent.as_posix()
    path = destination / name
    return name if path.exists() and not filecmp.cmp(folder / name, path, False) else None


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _holds(folder: Path, name: str) -> bool:
    """A report may be a stranger's, so a name that leads out of the folder names no file."""
    path = folder.resolve() / name
    inside = "\0" not in name and not Path(name).is_absolute()
    return inside and path.parent.resolve() == path.parent and path.is_file()


def _owned(folder: Path) -> set[str]:
    """The files that an earlier compile wrote, and that nobody has edited."""
    try:
        earlier = Artifact.open(folder)
    except InputError:
        return set()
    return {REPORT_FILE, *earlier.report["files"]}.difference(earlier.changed_files())


def _sha(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
