"""A graph as machine code that takes its weights at run time.

Graphs that differ only in their weights share one build, which is what lets training attack a new
model at every step.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from orbitalc.codegen.c_program import port_names, render_program
from orbitalc.codegen.lower import lower
from orbitalc.codegen.machine import Machine
from orbitalc.codegen.weights import Tables, structure_of
from orbitalc.graph import Array, Constant, Graph
from orbitalc.loops.nest import Program
from orbitalc.targets.cpu.library import cached_build
from orbitalc.targets.cpu.source import write_template
from orbitalc.targets.cpu.threads import aligned_floats
from orbitalc.targets.cpu.toolchain import system_toolchain


@dataclass(frozen=True, eq=False)
class _Build:
    """`layout` picks from the tables in the order in which the code reads them."""

    library: ctypes.CDLL
    tables: Tables
    layout: Array


class NativeFunction:
    """`address` is that of `run` in function.c."""

    def __init__(self, graph: Graph) -> None:
        structure, self._sources = structure_of(graph), graph.constants
        build = _builds.get(structure) or _builds.setdefault(structure, _load(graph, structure))
        self._build, self.arena_floats = build, build.library.arena_floats()
        self.address = ctypes.cast(build.library.run, ctypes.c_void_p).value

    @cached_property
    def constants(self) -> Array:
        return self.constants_with({})

    def constants_with(self, weights: Mapping[Constant, Array]) -> Array:
        """The argument `constants`, with other values for some of the graph's."""
        arrays, build = [weights.get(c, c.array) for c in self._sources], self._build
        constants = aligned_floats(len(build.layout))
        build.tables(arrays).take(build.layout, out=constants, mode="clip")
        return constants


_builds: dict[bytes, _Build] = {}


def _load(graph: Graph, structure: bytes) -> _Build:
    machine = system_toolchain().machine
    program = lower(graph, machine)
    path = cached_build(structure, lambda folder: _build(program, machine, folder))
    library = ctypes.CDLL(str(path))
    library.arena_floats.restype = ctypes.c_size_t
    return _Build(library, Tables(program, graph), np.load(path.with_suffix(".npy")))


def _build(program: Program, machine: Machine, folder: Path) -> list[Path]:
    """Renders each weight's position in place of its value, which shows where the code reads it."""
    bounds = np.cumsum([0, *(buffer.size for buffer in program.constants)])
    positions = np.split(np.arange(bounds[-1], dtype=np.int32), bounds[1:-1])
    rendered = render_program(
        program, machine, dict(zip(program.constants, positions, strict=False))
    )
    np.save(folder / "layout.npy", rendered.constants.astype(np.int32))
    ports = port_names(program).values()
    source = write_template("function.c", folder, machine=machine, program=rendered, ports=ports)
    return [folder / "layout.npy", system_toolchain().build_extension(source)]
