"""Damage that MNE would read past without a word, or that would hang or crash it."""

from __future__ import annotations

import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

from orbitalc.errors import InputError

_TAG = struct.Struct(">8xii")  # after its kind and type: its size, and where the next one is
_EDF_RECORDS, _EDF_SECONDS = slice(236, 244), slice(244, 252)
_GDF_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 8, 8: 8, 16: 4, 17: 8}
_PARSE_MAT = """
import sys
path, cap, *sys.path[:] = sys.argv[1:]
import resource, scipy.io
soft, hard = resource.getrlimit(resource.RLIMIT_AS)
if not 0 <= soft < int(cap):
    resource.setrlimit(resource.RLIMIT_AS, (int(cap), hard))
try:
    scipy.io.loadmat(path)
except MemoryError:
    sys.exit(2)
"""


def check_structure(path: Path) -> None:
    """Before MNE opens it."""
    name = path.name.lower()
    if name.endswith((".fif", ".fif.gz")):
        _check_fif(path)
    elif name.endswith(".gdf"):
        _check_gdf(path)
    elif name.endswith(".set"):
        _check_mat(path)


def _check_fif(path: Path) -> None:
    """Follows its chain of tags to the end."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        seen, at = set(), 0
        while at >= 0 and file.seek(at) == at and (tag := file.read(_TAG.size)):
            size, following = _TAG.unpack(tag) if len(tag) == _TAG.size else (-1, 0)
            if at in seen or size < 0:
                raise _damaged(path)
            seen.add(at)
            file.seek(size and size - 1, os.SEEK_CUR)
            if size and not file.read(1):
                raise _damaged(path)
            at = following or at + _TAG.size + size
        file.seek(0, os.SEEK_END)  # where gzip tests its checksum


def _check_gdf(path: Path) -> None:
    """Version 1 counts channels and events in 32 bits, and MNE makes lists of that length."""
    with path.open("rb") as file:
        header, size = file.read(256), path.stat().st_size
        if len(header) < 256 or float(header[4:8]) >= 1.9:
            return
        records, channels = struct.unpack_from("<q8xI", header, 236)
        if (start := 256 * (channels + 1)) > size:
            raise _damaged(path)
        file.seek(256 + 216 * channels)
        numbers = struct.unpack(f"<{2 * channels}i", file.read(8 * channels))
        pairs = zip(numbers[:channels], numbers[channels:], strict=True)
        record = sum(samples * _GDF_TYPE_BYTES.get(kind, 0) for samples, kind in pairs)
        file.seek(table := min(start + max(records * record, 0), size))
        events = int.from_bytes(file.read(8)[4:], "little")
        if events and table + 8 + 6 * events > size:
            raise _damaged(path)


def _check_mat(path: Path) -> None:
    """SciPy's parser trusts the file's types and sizes, so another process tries first."""
    cap = 2**30 + 64 * path.stat().st_size
    command = [sys.executable, "-c", _PARSE_MAT, str(path), str(cap), *sys.path]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each thread reserves memory
    # Python exits with 1 on other errors, which MNE explains or gets around.
    if subprocess.run(command, capture_output=True, env=environment).returncode not in (0, 1):
        raise _damaged(path)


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
