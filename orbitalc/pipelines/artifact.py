"""An artifact is a folder whose report.json lists the files that orbitalc wrote there."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orbitalc.devices import thread_count
from orbitalc.errors import InputError, OrbitalcError
from orbitalc.files.checksums import checksums, holds, unchanged
from orbitalc.files.folders import replacing, settle
from orbitalc.targets import get_target
from orbitalc.targets.base import Runner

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
_DAMAGED = "copy the artifact again, or compile it again"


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
        """For running it. Files that orbitalc does not read, such as C, are the user's to edit."""
        artifact = cls.read(folder)
        path, report = artifact.path, artifact.report
        if report.get("checksum", sealed := _checksum(report)) != sealed:
            raise InputError(f"{path / REPORT_FILE} is damaged, or was edited; {_DAMAGED}")
        if not all(type(size) is int and size > 0 for size in report["input_shape"]):
            raise _damaged_at(path, "input_shape")
        with artifact._reading("verification"):
            if not _is_usable(report["verification"]):
                raise _damaged_at(path, "verification")
        models = [
            x for x in report["files"].items() if x[0].endswith(".onnx") and holds(path, x[0])
        ]
        if changed := sorted(dict(models).keys() - unchanged(path, models)):
            raise InputError(f"{path / changed[0]} is damaged, or was edited; {_DAMAGED}")
        return artifact

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Artifact:
        """Its report, whatever has become of its other files."""
        settle(path := Path(folder))
        try:
            report = json.loads((path / REPORT_FILE).read_bytes())
            version = int(report["format_version"])
        except OSError:
            raise InputError(
                f"{path} is not an artifact: it has no {REPORT_FILE}; "
                "give a folder that `orbitalc compile` wrote"
            ) from None
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
            raise InputError(
                f"{path / REPORT_FILE} is damaged, or is not orbitalc's; {_DAMAGED}"
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; upgrade orbitalc to open it")
        if wrong := [
            key for key, kind in _NEEDED.items() if not isinstance(report.get(key, ...), kind)
        ]:
            raise _damaged_at(path, wrong[0])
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
        listed = self.report["files"]
        return sorted(listed.keys() - unchanged(self.path, listed.items()))

    def runner(self, threads: int | None = None) -> Runner:
        target, threads = get_target(self.report["target"]), thread_count(threads)
        with self._reading("details"):
            return target.open(self.path, self.report["details"], threads)

    def own_figures(self) -> Report | None:
        """For a target that cannot be timed by calling it."""
        target = get_target(self.report["target"])
        with self._reading("details"):
            return target.bench(self.path, self.report["details"])

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        """A report without a checksum shows its damage only when a value is used."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            if isinstance(error, OrbitalcError) or "checksum" in self.report:
                raise
            raise _damaged_at(self.path, key) from error


def _damaged_at(folder: Path, key: str) -> InputError:
    return InputError(f"{folder / REPORT_FILE} is damaged at {key!r}; {_DAMAGED}")


def _is_usable(verification: Mapping[str, Any]) -> bool:
    scale = verification.get("scale") or {"mean": 0, "deviation": 1}
    numbers = verification["tolerance"], scale["mean"], scale["deviation"]
    return all(map(math.isfinite, numbers)) and verification["tolerance"] >= 0


def seal(folder: Path, report: Report) -> Report:
    """Writes report.json, with a checksum for itself and for each other file."""
    sealed = {"format_version": FORMAT_VERSION, **report, "files": checksums(folder)}
    sealed["checksum"] = _checksum(sealed)
    (folder / REPORT_FILE).write_text(json.dumps(sealed, indent=2) + "\n", encoding="utf-8")
    return sealed


def _checksum(report: Report) -> str:
    """Of what loading relies on. It stays the same when a program only reformats the file."""
    facts = [report[key] for key in ("target", "input_shape", "details", "verification")]
    facts += [bool(report.get(key)) for key in ("pruning", "quantization")]
    text = json.dumps(json.loads(json.dumps(facts), parse_int=float), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def staged(destination: Path, source: Path | None) -> AbstractContextManager[Path]:
    """An empty folder whose files reach `destination` only if the block succeeds."""
    inside = source and source.resolve()
    if inside and inside.parent == destination.resolve() and inside.name in _owned(destination):
        raise InputError(f"{source} would be replaced by its own output; choose another folder")
    return replacing(destination, _owned)


def _owned(folder: Path) -> set[str]:
    """The files that an earlier compile wrote, and that nobody has edited."""
    try:
        earlier = Artifact.read(folder)
    except InputError:
        return set()
    return {REPORT_FILE, *unchanged(folder, earlier.report["files"].items())}
