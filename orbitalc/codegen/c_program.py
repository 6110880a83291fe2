"""Renders a whole program: its kernels, the calls to them, and one table of constants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from orbitalc.codegen.arena import ALIGNMENT, plan_arena
from orbitalc.codegen.c_kernel import Function, render_kernel
from orbitalc.codegen.c_syntax import c_comment, c_sum
from orbitalc.codegen.machine import Machine
from orbitalc.codegen.tiling import choose_tiling
from orbitalc.graph import FLOAT32, Array
from orbitalc.loops.nest import Buffer, Load, Program, Stage


@dataclass(frozen=True)
class RenderedProgram:
    """`calls` refer to `port_names`, `arena` and `constants`."""

    kernels: str
    calls: str
    constants: Array
    arena_floats: int


def render_program(
    program: Program, machine: Machine, constants: Mapping[Buffer, Array] | None = None
) -> RenderedProgram:
    """`constants` stand in for the program's own."""
    return _ProgramRenderer(program, machine, constants or program.constants).render()


def port_names(program: Program) -> dict[Buffer, str]:
    inputs = {buffer: f"input{at or ''}" for at, buffer in enumerate(program.inputs)}
    return inputs | {buffer: f"output{at}" for at, buffer in enumerate(program.outputs)}


class _ProgramRenderer:
    def __init__(
        self, program: Program, machine: Machine, constants: Mapping[Buffer, Array]
    ) -> None:
        self.program, self.machine, self.arena = program, machine, plan_arena(program)
        self.constants, self.ports = constants, port_names(program)
        self.functions: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
        self.tables: dict[bytes, int] = {}
        self.table_floats = 0

    def render(self) -> RenderedProgram:
        calls, label = [], None
        for stage in self.program.stages:
            if stage.label != label:
                calls.append(f"/* {c_comment(label := stage.label)} */")
            calls += self._stage(stage)
        kernels = [
            "\n".join([f"KERNEL {name}({', '.join(parameters)})", "{", *body, "}"])
            for (parameters, body), name in self.functions.items()
        ]
        kind = next((values.dtype for values in self.constants.values()), FLOAT32)
        constants = np.frombuffer(b"".join(self.tables), kind)
        body = "\n".join(f"    {line}" for line in calls)
        return RenderedProgram("\n\n".join(kernels), body, constants, self.arena.size)

    def _stage(self, stage: Stage) -> list[str]:
        lines = []
        for kernel in stage.kernels:
            tiling = choose_tiling(kernel, stage.shared, self.machine)
            function = render_kernel(kernel, stage.shared, tiling, self.constants)
            arguments = (self._argument(argument, stage) for argument in function.arguments)
            lines.append(f"{self._name(function)}({', '.join(arguments)});")
        for depth, axis in reversed(list(enumerate(stage.shared))):
            head = f"for (ptrdiff_t s{depth} = 0; s{depth} < {axis.extent}; ++s{depth}) {{"
            lines = [head, *(f"    {line}" for line in lines), "}"]
        return lines

    def _name(self, function: Function) -> str:
        """Layers of the same shape share one function."""
        key = function.parameters, function.body
        return self.functions.setdefault(key, f"kernel{len(self.functions)}")

    def _argument(self, place: Load, stage: Stage) -> str:
        buffer, start = place.buffer, 0
        if buffer.values is not None:
            name, start = "constants", self._table(buffer.values)
        elif buffer.kind == "scratch":
            name, start = "arena", self.arena.offsets[buffer]
        else:
            name = self.ports[buffer]
        terms = [(f"s{depth}", place.address.step(axis)) for depth, axis in enumerate(stage.shared)]
        return c_sum([(name, 1), *terms], start + place.address.offset)

    def _table(self, values: Array) -> int:
        data = np.pad(values, (0, -values.size % ALIGNMENT)).tobytes()
        if data not in self.tables:
            self.tables[data] = self.table_floats
            self.table_floats += len(data) // 4
        return self.tables[data]
