"""Renders a scheduled program: its functions, the kernels that call them, and their tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.codegen.c_syntax import c_comment, c_sum
from orbitalc.codegen.gpu.device import WARP, Barrier, Team
from orbitalc.codegen.gpu.kernel import Argument, render_kernel
from orbitalc.codegen.gpu.lowering import GpuProgram
from orbitalc.codegen.gpu.phases import Phase
from orbitalc.codegen.gpu.schedule import Schedule
from orbitalc.codegen.gpu.tiling import choose_tile
from orbitalc.graph import Array
from orbitalc.loops.nest import Buffer

_TABLE_ALIGNMENT = 32  # elements
# A phase of less work stays on a team's first block. Two in a row then need no wider barrier.
_LITTLE_WORK = 20_000


@dataclass(frozen=True)
class Launch:
    """A kernel whose grid is `blocks` x trials."""

    name: str
    blocks: int
    threads: int
    shared_bytes: int
    barrier: Barrier


@dataclass(frozen=True)
class Layout:
    """The tables, as positions among all the program's constants: FP32 ones, and then FP16."""

    single: Array
    half: Array

    def filled(self, constants: Array) -> Array:
        parts = constants.take(self.single), constants.take(self.half).astype(np.float16)
        return np.concatenate([part.view(np.uint8) for part in parts])


@dataclass(frozen=True)
class RenderedSchedule:
    """Each of `bodies` refers to `port0` and on, `arena`, `tables`, `half_tables` and `rank`."""

    functions: str
    launches: tuple[Launch, ...]
    bodies: tuple[str, ...]
    layout: Layout


def render_schedule(program: GpuProgram, schedule: Schedule) -> RenderedSchedule:
    return _Renderer(program, schedule).render()


class _Renderer:
    def __init__(self, program: GpuProgram, schedule: Schedule) -> None:
        self.program, self.schedule, self.team = program, schedule, schedule.team
        ports = (*program.loops.inputs, *program.loops.outputs)
        self.ports = {buffer: f"port{at}" for at, buffer in enumerate(ports)}
        starts = np.cumsum([0, *(buffer.size for buffer in program.loops.derivations)]).tolist()
        self.starts: Mapping[Buffer, int] = dict(
            zip(program.loops.derivations, starts, strict=False)
        )
        self.functions: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
        self.tables: dict[str, dict[bytes, int]] = {"tables": {}, "half_tables": {}}
        self.table_sizes = dict.fromkeys(self.tables, 0)

    def render(self) -> RenderedSchedule:
        team, name = self.team, self.schedule.name
        if team.barrier == "launch":
            phases = [self._phase(phase, team) for phase in self.schedule.phases]
            bodies = [lines for lines, _ in phases]
            launches = [
                Launch(f"{name}{at}", -(-tasks // team.threads), team.threads, 0, team.barrier)
                for at, (_, tasks) in enumerate(phases)
            ]
        else:
            bodies = [self._all_phases()]
            shared_bytes = 4 * self.schedule.arena.size * (team.barrier == "block")
            launches = [Launch(name, team.blocks, team.threads, shared_bytes, team.barrier)]
        functions = [
            "\n".join([f"INLINE void {name}({', '.join(parameters)})", "{", *body, "}"])
            for (parameters, body), name in self.functions.items()
        ]
        return RenderedSchedule(
            "\n\n".join(functions),
            tuple(launches),
            tuple("\n".join(f"    {line}" for line in lines) for lines in bodies),
            Layout(*(np.frombuffer(b"".join(table), np.int32) for table in self.tables.values())),
        )

    def _all_phases(self) -> list[str]:
        lines: list[str] = []
        previous = None
        for phase in self.schedule.phases:
            little = sum(step.work for step in phase) < _LITTLE_WORK
            team = replace(self.team, blocks=1) if little else self.team
            if previous:
                barrier = "block" if previous.blocks == team.blocks == 1 else team.barrier
                lines.append(f"{barrier}_barrier({'counter' * (barrier == 'grid')});")
            lines += self._phase(phase, team)[0]
            previous = team
        return lines

    def _phase(self, phase: Phase, team: Team) -> tuple[list[str], int]:
        """Its kernels take whole warps of tasks, one kernel after another."""
        calls, tasks = list[str](), 0
        for step in sorted(phase, key=lambda step: -step.work):
            tile = choose_tile(step.kernel, self.program, team)
            function = render_kernel(step.kernel, tile, self.program)
            key = function.parameters, function.body
            name = self.functions.setdefault(key, f"{self.schedule.name}_part{len(self.functions)}")
            task = f"task - {tasks}" if tasks else "task"
            arguments = ", ".join([task, *map(self._argument, function.arguments)])
            tasks += tile.tasks + -tile.tasks % WARP
            call = f"if (task < {tasks}) {name}({arguments}); /* {c_comment(step.label)} */"
            calls.append("    " + "else " * bool(calls) + call)
        first, stride = "rank", team.blocks * team.threads
        if team.blocks < self.team.blocks:
            first = f"blockIdx.x ? {tasks} : threadIdx.x"
        if team.barrier == "launch" or tasks <= stride:
            return ["{", f"    const unsigned task = {first};", *calls, "}"], tasks
        head = f"for (unsigned task = {first}; task < {tasks}; task += {stride}) {{"
        return ["#pragma unroll 1", head, "    keep_loads_here();", *calls, "}"], tasks

    def _argument(self, argument: Argument) -> str:
        buffer, half = argument.buffer, argument.buffer in self.program.half
        if argument.positions is not None:
            name = "half_tables" if half else "tables"
            return c_sum([(name, 1)], self._table(name, argument.positions + self.starts[buffer]))
        if buffer.kind != "scratch":
            return self.ports[buffer]
        place = c_sum([("arena", 1)], self.schedule.arena.offsets[buffer])
        return f"(fp16 *)({place})" if half else place

    def _table(self, name: str, positions: Array) -> int:
        padded = np.pad(positions, (0, -len(positions) % _TABLE_ALIGNMENT)).astype(np.int32)
        if (data := padded.tobytes()) not in self.tables[name]:
            self.tables[name][data] = self.table_sizes[name]
            self.table_sizes[name] += len(padded)
        return self.tables[name][data]
