"""The CUDA code for a graph. Graphs that differ only in their weights share it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from orbitalc.codegen.gpu.device import Gpu, Team
from orbitalc.codegen.gpu.lowering import lower_for_gpu
from orbitalc.codegen.gpu.program import RenderedSchedule, render_schedule
from orbitalc.codegen.gpu.schedule import ARENA_START, Schedule, schedules_of
from orbitalc.codegen.weights import Tables, structure_of
from orbitalc.graph import Graph, Node
from orbitalc.targets.c_files import describe_ports, templates_of, write_string_literal
from orbitalc.targets.cache import cached_file, generator_digest
from orbitalc.targets.cuda.build import Build
from orbitalc.targets.cuda.nvrtc import Compiler

TEMPLATES = templates_of(__package__)
_RESERVED = (Team.reserved, 64, 88, 104)  # registers


class CudaSource:
    """Get one from `source_of`."""

    def __init__(
        self, graph: Graph, gpu: Gpu, half: Collection[Node], half_input: bool, identity: bytes
    ) -> None:
        self.gpu, self._identity = gpu, identity
        self.program = program = lower_for_gpu(graph, half, half_input)
        self.schedules = schedules_of(program, gpu)
        self.tables = Tables(program.loops, graph)
        self._ports = (*program.loops.inputs, *program.loops.outputs)
        self.port_bytes = [port.size * program.element_bytes(port) for port in self._ports]
        self._rendered: dict[tuple[Schedule, Team], RenderedSchedule] = {}
        self._builds: dict[tuple[Schedule, Compiler], Build] = {}
        self._reserved: dict[Schedule, int] = {}

    def rendered(self, schedule: Schedule) -> RenderedSchedule:
        """After `built`, it is the code that was built."""
        team = replace(schedule.team, reserved=self._reserved.get(schedule, _RESERVED[0]))
        if (schedule, team) not in self._rendered:
            rendered = render_schedule(self.program, replace(schedule, team=team))
            self._rendered[schedule, team] = rendered
        return self._rendered[schedule, team]

    def built(self, schedule: Schedule, compiler: Compiler) -> Build:
        """From the user's cache, if it is there."""
        if (schedule, compiler) not in self._builds:
            identity = (
                self._identity + repr((schedule.team, compiler.name, generator_digest())).encode()
            )
            make = partial(self._build, schedule, compiler)
            self._builds[schedule, compiler] = Build.load(
                cached_file("cuda", identity, ".npz", make)
            )
        self._reserved[schedule] = self._builds[schedule, compiler].reserved
        return self._builds[schedule, compiler]

    def _build(self, schedule: Schedule, compiler: Compiler, folder: Path) -> list[Path]:
        """Only the assembler knows what fits, so tiles shrink until it spills no register."""
        for reserved in _RESERVED:
            self._reserved[schedule] = reserved
            binary = compiler.compile(self.kernels(schedule), self.gpu)
            if not binary.spilled_bytes:
                break
        rendered = self.rendered(schedule)
        Build(binary, reserved, rendered.launches, rendered.layout).save(folder / "build.npz")
        return [folder / "build.npz"]

    def kernels(self, *schedules: Schedule) -> str:
        """Device code that needs no header."""
        ports = [
            (
                "const " * (x.kind == "input") + ("fp16" if x in self.program.half else "float"),
                x.size,
            )
            for x in self._ports
        ]
        return TEMPLATES.get_template("kernels.cuh").render(
            schedules=[(schedule, self.rendered(schedule)) for schedule in schedules],
            ports=ports,
            gpu=self.gpu,
            arena_start=ARENA_START,
        )

    def write(self, graph: Graph, folder: Path, prefix: str) -> None:
        """Writes model.h, model.cu, model_kernels.cuh and, from `graph`, model_tables.inc."""
        constants = self.tables([constant.array for constant in graph.constants])
        tables = [self.rendered(schedule).layout.filled(constants) for schedule in self.schedules]
        write_string_literal(folder / "model_tables.inc", np.concatenate(tables))
        facts = {
            "prefix": prefix,
            "gpu": self.gpu,
            "ports": describe_ports(graph),
            "schedules": [(schedule, self.rendered(schedule)) for schedule in self.schedules],
            "table_starts": np.cumsum([0, *map(len, tables)]).tolist(),
        }
        for name in ("model.h", "model.cu"):
            (folder / name).write_text(TEMPLATES.get_template(name).render(facts), "ascii")
        (folder / "model_kernels.cuh").write_text(self.kernels(*self.schedules), "ascii")


_sources: dict[bytes, CudaSource] = {}


def source_of(
    graph: Graph, gpu: Gpu, half: Collection[Node] = (), half_input: bool = False
) -> CudaSource:
    """The `half` nodes are stored as FP16. With `half_input`, so is the input."""
    storage = [node in half for node in graph.nodes], half_input, gpu
    identity = structure_of(graph) + repr(storage).encode()
    if identity not in _sources:
        _sources[identity] = CudaSource(graph, gpu, half, half_input, identity)
    return _sources[identity]
