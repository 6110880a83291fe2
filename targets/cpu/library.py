"""Builds generated C for this processor, and keeps the result in the user's cache."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from orbitalc.codegen.machine import Machine
from orbitalc.export import to_onnx
from orbitalc.graph import Graph
from orbitalc.targets.cache import cached_file, generator_digest
from orbitalc.targets.cpu.source import CSource
from orbitalc.targets.cpu.toolchain import system_toolchain


def cached_library(graph: Graph, machine: Machine, generate: Callable[[], CSource]) -> Path:
    """The library for this graph, calling `generate` only if there is none yet."""

    def build(folder: Path) -> list[Path]:
        source = generate()
        source.write(folder)
        return [system_toolchain().build_extension(source.write_python_bridge(folder))]

    # Not by the model's file, which another compile may have replaced since it was read.
    return cached_build(to_onnx(graph).SerializeToString() + repr(machine).encode(), build)


def cached_build(identity: bytes, build: Callable[[Path], list[Path]]) -> Path:
    """A `cached_file` that is also keyed by the compiler, and by orbitalc's own source."""
    makers = repr((system_toolchain(), generator_digest())).encode()
    return cached_file("cpu", identity + makers, ".so", build)
