"""The output folder. Files that orbitalc did not write, or that were edited, are left alone."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from orbitalc import __version__
from orbitalc.errors import InputError
from orbitalc.studies.results import FORMAT_VERSION, Record
from orbitalc.studies.store import Store

RESULTS_FILE = "results.json"
STORE_FOLDER = ".orbitalc-jobs"
_WRITTEN_KEY = "written-files"
_LIBRARIES = ("numpy", "scipy", "torch", "onnx", "onnxruntime")


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Results(Generic[R]):
    """A search's or a study's folder, and its results.json. It can stand in for its path."""

    path: Path
    report: R

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r})"


def new_record(
    kind: Literal["search", "study"], title: str, simulated: bool, settings: dict[str, Any]
) -> Record:
    versions = {"orbitalc": __version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "title": title,
        "simulated": simulated,
        "eps": settings["eps"],
        "settings": settings,
        "versions": versions | {name: version(name) for name in _LIBRARIES},
    }


class Output:
    def __init__(self, folder: Path, source: Path | None = None) -> None:
        """Refuses now what it can, since the work takes long. `source` must outlive the run."""
        self.folder, self.store = folder, Store(folder / STORE_FOLDER)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"the output {folder} is a file, not a folder")
        owned = self._owned()
        if source and source.resolve() in {(folder / name).resolve() for name in owned}:
            raise InputError(f"{source} would be replaced by its own output; choose another folder")
        self._refuse_foreign({RESULTS_FILE, "report.html"} - owned.keys())
        if not os.access(next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK):
            raise InputError(f"the folder {folder} cannot be written to")

    @contextmanager
    def publishing(self, result: Record) -> Iterator[Path]:
        """A folder that holds results.json. Its files replace the earlier ones afterwards."""
        with tempfile.TemporaryDirectory(dir=self.store.folder) as scratch:
            staged = Path(scratch)
            text = json.dumps(result, indent=1, allow_nan=False)
            (staged / RESULTS_FILE).write_text(text + "\n", encoding="ascii")
            yield staged
            self._replace_files(staged)

    def _replace_files(self, staged: Path) -> None:
        files = (path for path in sorted(staged.rglob("*")) if path.is_file())
        fresh = {path.relative_to(staged).as_posix(): _sha(path) for path in files}
        owned = self._owned()
        changed = {name for name, sha in fresh.items() if _sha(self.folder / name) != sha}
        self._refuse_foreign(changed - owned.keys())
        # Old and new files both count as ours, in case the moves are interrupted.
        self.store.put(_WRITTEN_KEY, {"files": [*map(list, [*owned.items(), *fresh.items()])]})
        for name in sorted(changed, key=lambda name: name == RESULTS_FILE):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(self.folder / name)
        for name in owned.keys() - fresh.keys():
            (self.folder / name).unlink()

    def _owned(self) -> dict[str, str | None]:
        """The checksum of each file that an earlier run wrote, and that nobody has edited."""
        listed, root = self.store.get(_WRITTEN_KEY) or {"files": []}, self.folder.resolve()
        return {
            name: sha
            for name, sha in listed["files"]
            if (root / name).resolve().is_relative_to(root) and _sha(root / name) == sha
        }

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        if foreign := sorted(name for name in names if os.path.lexists(self.folder / name)):
            raise InputError(
                f"{self.folder} holds {', '.join(foreign)}, which no search or study wrote or "
                "which changed since; move or delete that, and run the same command again"
            )


def _sha(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
