"""The output folder. Files that orbitalc did not write, or that were edited, are left alone."""

from __future__ import annotations

import json
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar
from urllib.parse import quote

from orbitalc import __version__
from orbitalc.errors import InputError
from orbitalc.files.checksums import checksums, unchanged
from orbitalc.files.folders import held, refuse_foreign, replacing
from orbitalc.files.scratch import writable_home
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
        writable_home(folder)
        if not folder.exists():
            return
        with held(folder):
            owned = _owned(folder)
            present = {x for x in (RESULTS_FILE, "report.html") if os.path.lexists(folder / x)}
        if source and source.resolve() in {(folder / name).resolve() for name in owned}:
            raise InputError(f"{source} would be replaced by its own output; choose another folder")
        refuse_foreign(folder, present - owned)

    @contextmanager
    def publishing(self, result: Record) -> Iterator[Path]:
        """A folder that holds results.json. Its files replace the earlier ones afterwards."""
        with replacing(self.folder, _owned) as staged:
            text = json.dumps(result, indent=1, allow_nan=False)
            (staged / RESULTS_FILE).write_text(text + "\n", encoding="ascii")
            yield staged
            written = [*map(list, checksums(staged).items())]
            Store(staged / STORE_FOLDER).put(_WRITTEN_KEY, {"files": written})
            if self.folder.exists():
                with held(self.folder):
                    _keep_another_version(self.folder, staged)


def _keep_another_version(folder: Path, staged: Path) -> None:
    """This version could not make those results again, so they move to a folder that it leaves."""
    owned = {name for name in _owned(folder) if not name.startswith(STORE_FOLDER)}
    if RESULTS_FILE not in owned:
        return
    made_by = json.loads((folder / RESULTS_FILE).read_bytes())["versions"]["orbitalc"]
    for name in owned if made_by != __version__ else ():
        kept = staged / f"version-{quote(made_by, safe='')}" / name
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, kept)


def _owned(folder: Path) -> set[str]:
    """The files that an earlier run wrote and nobody has edited, and its list of them."""
    store = Store(folder / STORE_FOLDER)
    listing, listed = store.path(_WRITTEN_KEY), store.get(_WRITTEN_KEY) or {"files": []}
    own = {listing.relative_to(folder).as_posix()} if listing.is_file() else set()
    return own | unchanged(folder, listed["files"])
