"""Builds generated C for this processor, and keeps the result in the user's cache."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from orbitalc import __path__ as core
from orbitalc.codegen.machine import Machine
from orbitalc.passes import __path__ as passes
from orbitalc.targets import __path__ as targets
from orbitalc.targets.cache import cache_folder
from orbitalc.targets.cpu.source import CSource
from orbitalc.targets.cpu.toolchain import system_toolchain


def cached_library(model: Path, machine: Machine, generate: Callable[[], CSource]) -> Path:
    """The library for this model file, calling `generate` only if there is none yet."""

    def build(folder: Path) -> list[Path]:
        source = generate()
        source.write(folder)
        return [system_toolchain().build_extension(source.write_python_bridge(folder))]

    return cached_build(model.read_bytes() + repr(machine).encode(), build)


def cached_build(identity: bytes, build: Callable[[Path], list[Path]]) -> Path:
    """The library with this identity. `build` makes it in a folder, if there is none yet.

    `build` returns the files to keep, the library last. They differ only in their suffixes.
    """
    key = hashlib.sha256(identity + repr((system_toolchain(), _generator_digest())).encode())
    library = cache_folder("cpu") / f"{key.hexdigest()[:32]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            for file in build(Path(scratch)):
                file.replace(library.with_suffix(file.suffix))
    return library


@cache
def _generator_digest() -> str:
    """Changes with orbitalc's own source, so that the cache never serves older code."""
    files = [path for root in (core, passes, targets) for path in sorted(Path(root[0]).rglob("*"))]
    texts = (path.read_bytes() for path in files if path.suffix in (".py", ".c", ".h"))
    return hashlib.sha256(b"".join(texts)).hexdigest()
