"""Where machine code is kept, since an artifact is never trusted to hold any."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import platformdirs

from orbitalc import __path__ as core
from orbitalc.passes import __path__ as passes
from orbitalc.targets import __path__ as targets


def cache_folder(kind: str) -> Path:
    root = os.environ.get("ORBITALC_CACHE") or platformdirs.user_cache_dir("orbitalc")
    folder = Path(root, kind).resolve()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def cached_file(
    kind: str, identity: bytes, suffix: str, build: Callable[[Path], list[Path]]
) -> Path:
    """The file with this identity. `build` makes it in a folder, if there is none yet.

    `build` returns the files to keep, the wanted one last. They differ only in their suffixes.
    """
    wanted = cache_folder(kind) / f"{hashlib.sha256(identity).hexdigest()[:32]}{suffix}"
    if not wanted.exists():
        with tempfile.TemporaryDirectory(dir=wanted.parent) as scratch:
            for file in build(Path(scratch)):
                file.replace(wanted.with_suffix(file.suffix))
    return wanted


@cache
def generator_digest() -> str:
    """Changes with orbitalc's own source, so that the cache never serves older code."""
    files = [path for root in (core, passes, targets) for path in sorted(Path(root[0]).rglob("*"))]
    kinds = ".py", ".c", ".cpp", ".h", ".cu", ".cuh"
    return hashlib.sha256(b"".join(x.read_bytes() for x in files if x.suffix in kinds)).hexdigest()
