"""Reads a .npz file, and believes no size in it before checking it."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from numpy.lib import format as npy

from orbitalc.data.arrays import from_arrays
from orbitalc.data.batch import Array
from orbitalc.data.limits import MAX_FACT_BYTES, MAX_TRIALS, check_trials, out_of_memory
from orbitalc.data.trials import Trials
from orbitalc.errors import InputError

_DIRECTORY_ENTRY = b"PK\x01\x02"


def read_npz(path: Path) -> Trials:
    try:
        with zipfile.ZipFile(path) as archive:
            return from_arrays(_Arrays(archive, str(path)), str(path))
    except InputError:
        raise
    except MemoryError as error:
        raise out_of_memory(str(path), error) from None
    except Exception as error:  # zipfile, zlib and NumPy each fail on damage in several ways
        raise InputError(f"{path} cannot be read as a .npz file of numbers: {error}") from None


def check_directory(archive: zipfile.ZipFile) -> None:
    """No checksum covers a zip's directory, and damage there would hide an entry silently."""
    for info in archive.infolist():
        archive.open(info).close()  # compares its name with the entry's own
        if _DIRECTORY_ENTRY in info.comment + info.extra:
            raise zipfile.BadZipFile("its directory is damaged")
        # zipfile unpacks the other kinds with no bound on the memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("its compression is not deflate")


class _Arrays(Mapping[str, Array]):
    def __init__(self, archive: zipfile.ZipFile, source: str) -> None:
        check_directory(archive)
        self._archive, self._source = archive, source
        self._entries = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, key: str) -> Array:
        info = self._entries[key]
        with self._archive.open(info) as entry:
            is_old = npy.read_magic(entry) == (1, 0)
            header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, _, dtype = header(entry)
            size, subject = math.prod(shape) * dtype.itemsize, f"{key} in {self._source}"
            # Only an entry that is read to its end gets its checksum tested.
            if size != info.file_size - entry.tell() and not dtype.hasobject:
                raise InputError(f"{subject} is damaged: its size does not fit its shape {shape}")
            if key.casefold().startswith("x"):
                check_trials(shape, subject)
            elif size > MAX_FACT_BYTES or math.prod(n or 1 for n in shape) > 4 * MAX_TRIALS:
                raise InputError(f"{subject} has the shape {shape}, past the limit for labels")
            entry.seek(0)
            array: Array = npy.read_array(entry, allow_pickle=False)
            return array
