"""Damage that MNE would read past without a word, or loop on forever."""

from __future__ import annotations

import gzip
import struct
from pathlib import Path

from orbitalc.errors import InputError

_TAG = struct.Struct(">8xii")  # after its kind and type: its size, and where the next one is
_EDF_RECORDS, _EDF_SECONDS = slice(236, 244), slice(244, 252)


def check_fif(path: Path) -> None:
    """Follows its chain of tags to the end. Other kinds of file pass."""
    name = path.name.lower()
    if not name.endswith((".fif", ".fif.gz")):
        return
    with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
        seen, at = set(), 0
        while at >= 0 and file.seek(at) == at and (tag := file.read(_TAG.size)):
            size, following = _TAG.unpack(tag) if len(tag) == _TAG.size else (-1, 0)
            if at in seen or size < 0:
                raise _damaged(path)
            seen.add(at)
            file.seek(size and size - 1, 1)
            if size and not file.read(1):
                raise _damaged(path)
            at = following or at + _TAG.size + size


def check_length(path: Path, seconds: float) -> None:
    """A recorder that was never stopped leaves the count of records at -1 or 0, which passes."""
    if path.suffix.lower() in (".edf", ".bdf"):
        with path.open("rb") as file:
            header = file.read(_EDF_SECONDS.stop).replace(b"\0", b" ")
        record = float(header[_EDF_SECONDS])
        if seconds < (int(header[_EDF_RECORDS]) - 0.5) * record:
            raise _damaged(path)


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is truncated or damaged; copy it again, or open it with MNE and save what is left"
    )
