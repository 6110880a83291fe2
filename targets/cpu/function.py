"""A graph as machine code that takes its weights at run time.

Graphs that differ only in their weights share one build, which is what lets training attack a new
model at every step.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from orbitalc.codegen.c_program import port_names, render_program
from orbitalc.codegen.lower import lower
from orbitalc.codegen.machine import Machine
from orbitalc.graph import Array, Constant, Graph
from orbitalc.loops.lowering import as_number
from orbitalc.loops.nest import Program
from orbitalc.targets.cpu.library import cached_build
from orbitalc.targets.cpu.source import write_template
from orbitalc.targets.cpu.threads import aligned_floats
from orbitalc.targets.cpu.toolchain import system_toolchain


@dataclass(frozen=True, eq=False)
class _Build:
    """Each of `tables` is a function, and the places in `Graph.constants` of its arguments.

    `layout` picks from their results in the order in which the code reads them.
    """

    library: ctypes.CDLL
    tables: list[tuple[Callable[..., Array], list[int]]]
    layout: Array


class NativeFunction:
    """`address` is that of `run` in function.c."""

    def __init__(self, graph: Graph) -> None:
        structure, self._sources = _structure(graph), graph.constants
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
        if tables := [make(*(arrays[at] for at in places)) for make, places in build.tables]:
            values = np.concatenate(tables, axis=None, dtype=np.float32)
            values.take(build.layout, out=constants, mode="clip")
        return constants


_builds: dict[bytes, _Build] = {}


def _load(graph: Graph, structure: bytes) -> _Build:
    machine = system_toolchain().machine
    program, place = lower(graph, machine), {c: at for at, c in enumerate(graph.constants)}
    path = cached_build(structure, lambda folder: _build(program, machine, folder))
    library = ctypes.CDLL(str(path))
    library.arena_floats.restype = ctypes.c_size_t
    tables = [(x.function, [place[c] for c in x.constants]) for x in program.derivations.values()]
    return _Build(library, tables, np.load(path.with_suffix(".npy")))


def _structure(graph: Graph) -> bytes:
    """Everything about a graph that its code depends on."""
    values = (*graph.inputs, *graph.constants, *graph.nodes)
    number = {value: at for at, value in enumerate(values)}
    facts = (
        [node.shape for node in graph.inputs],
        [(constant.shape, as_number(constant)) for constant in graph.constants],
        [(node.op, [number[x] for x in node.inputs]) for node in graph.nodes],
        [number[node] for node in graph.outputs],
    )
    return repr(facts).encode()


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
