"""Builds generated C for this processor, and keeps the result in the user's cache."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from orbitalc import __path__ as core
from orbitalc.codegen.machine import Machine
from orbitalc.passes import __path__ as passes
from orbitalc.targets import __path__ as targets
from orbitalc.targets.cache import cached_file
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
    """A `cached_file` that is also keyed by the compiler, and by orbitalc's own source."""
    makers = repr((system_toolchain(), _generator_digest())).encode()
    return cached_file("cpu", identity + makers, ".so", build)


@cache
def _generator_digest() -> str:
    """Changes with orbitalc's own source, so that the cache never serves older code."""
    files = [path for root in (core, passes, targets) for path in sorted(Path(root[0]).rglob("*"))]
    texts = (path.read_bytes() for path in files if path.suffix in (".py", ".c", ".h"))
    return hashlib.sha256(b"".join(texts)).hexdigest()
