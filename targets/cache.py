"""Where machine code is kept, since an artifact is never trusted to hold any."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from orbitalc import __path__ as core
from orbitalc.files.checksums import checksum, unchanged
from orbitalc.files.scratch import scratch_folder
from orbitalc.passes import __path__ as passes
from orbitalc.targets import __path__ as targets

MAX_BYTES = 2**30  # of each kind
# Another process may be about to open a file that it has just asked for.
_RECENT_SECONDS = 3600
_SEAL = ".sha256"
# ORBITALC_CACHE may name a folder that also holds the user's files.
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.\w+")


def cache_folder(kind: str) -> Path:
    root = os.environ.get("ORBITALC_CACHE") or platformdirs.user_cache_dir("orbitalc")
    folder = Path(root, kind).resolve()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def cached_file(
    kind: str, identity: bytes, suffix: str, build: Callable[[Path], list[Path]]
) -> Path:
    """The file with this identity. `build` makes it in a folder, if it is missing or damaged.

    `build` returns the files to keep. They differ only in their suffixes.
    """
    wanted = cache_folder(kind) / f"{hashlib.sha256(identity).hexdigest()[:32]}{suffix}"
    seal = wanted.with_suffix(_SEAL)
    if not _is_intact(seal):
        with scratch_folder(wanted.parent) as scratch:
            files = build(scratch)
            sums = {wanted.with_suffix(file.suffix).name: checksum(file) for file in files}
            (listing := scratch / seal.name).write_text(json.dumps(sums), encoding="ascii")
            for file in (*files, listing):
                file.replace(wanted.with_suffix(file.suffix))
        _trim(wanted.parent)
    return wanted


def _is_intact(seal: Path) -> bool:
    """A library that a power cut has truncated would crash the process that loads it."""
    with suppress(OSError):  # a cache may be read-only
        os.utime(seal)
    try:
        listed = json.loads(seal.read_bytes())
        return bool(listed) and unchanged(seal.parent, listed.items()) == listed.keys()
    except (OSError, ValueError, AttributeError):
        return False


def _trim(folder: Path) -> None:
    """Removes the builds that were used longest ago, until the rest fit."""
    builds: dict[str, dict[Path, os.stat_result]] = {}
    for path in folder.iterdir():
        if _OWN_NAME.fullmatch(path.name):
            with suppress(OSError):  # another process is trimming too
                status = path.stat()
                builds.setdefault(path.stem, {})[path] = status
    used = {key: max(x.st_mtime for x in files.values()) for key, files in builds.items()}
    total = 0
    for key in sorted(used, key=used.__getitem__, reverse=True):
        total += sum(status.st_size for status in builds[key].values())
        if total > MAX_BYTES and used[key] < time.time() - _RECENT_SECONDS:
            for path in builds[key]:
                path.unlink(missing_ok=True)


@cache
def generator_digest() -> str:
    """Changes with orbitalc's own source, so that the cache never serves older code."""
    files = [path for root in (core, passes, targets) for path in sorted(Path(root[0]).rglob("*"))]
    kinds = ".py", ".c", ".cpp", ".h", ".cu", ".cuh"
    return hashlib.sha256(b"".join(x.read_bytes() for x in files if x.suffix in kinds)).hexdigest()
