"""The CUDA files for a graph."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import numpy as np

from orbitalc.codegen.gpu.device import Gpu
from orbitalc.codegen.gpu.lowering import lower_for_gpu
from orbitalc.codegen.gpu.program import RenderedSchedule, render_schedule
from orbitalc.codegen.gpu.schedule import ARENA_START, Schedule, schedules_of
from orbitalc.codegen.weights import Tables
from orbitalc.graph import Graph, Node
from orbitalc.targets.c_files import describe_ports, templates_of, write_string_literal

TEMPLATES = templates_of(__package__)


class CudaSource:
    """A trial count uses the first of `schedules` that is `best_up_to` it, or else the last."""

    def __init__(
        self, graph: Graph, gpu: Gpu, half: Collection[Node] = (), half_input: bool = False
    ) -> None:
        self.graph, self.gpu = graph, gpu
        self.program = program = lower_for_gpu(graph, half, half_input)
        self.schedules = schedules_of(program, gpu)
        self.tables = Tables(program.loops, graph)
        self._ports = (*program.loops.inputs, *program.loops.outputs)
        self.port_bytes = [port.size * program.element_bytes(port) for port in self._ports]
        self._rendered: dict[Schedule, RenderedSchedule] = {}

    def rendered(self, schedule: Schedule) -> RenderedSchedule:
        if schedule not in self._rendered:
            self._rendered[schedule] = render_schedule(self.program, schedule)
        return self._rendered[schedule]

    def kernels(self, *schedules: Schedule) -> str:
        """Device code that needs no header."""
        return TEMPLATES.get_template("kernels.cuh").render(
            schedules=[(schedule, self.rendered(schedule)) for schedule in schedules],
            ports=self._port_facts,
            gpu=self.gpu,
            arena_start=ARENA_START,
        )

    def write(self, folder: Path, prefix: str) -> None:
        """Writes model.h, model.cu, model_kernels.cuh and model_tables.inc."""
        constants = self.tables([constant.array for constant in self.graph.constants])
        tables = [self.rendered(schedule).layout.filled(constants) for schedule in self.schedules]
        write_string_literal(folder / "model_tables.inc", np.concatenate(tables))
        facts = {
            "prefix": prefix,
            "gpu": self.gpu,
            "ports": describe_ports(self.graph),
            "schedules": [(schedule, self.rendered(schedule)) for schedule in self.schedules],
            "table_starts": np.cumsum([0, *map(len, tables)]).tolist(),
        }
        texts = {
            name: TEMPLATES.get_template(name).render(facts) for name in ("model.h", "model.cu")
        }
        for name, text in (texts | {"model_kernels.cuh": self.kernels(*self.schedules)}).items():
            (folder / name).write_text(text, encoding="ascii")

    @cached_property
    def _port_facts(self) -> list[dict[str, object]]:
        return [
            {
                "type": "const " * (port.kind == "input")
                + ("fp16" if port in self.program.half else "float"),
                "size": port.size,
            }
            for port in self._ports
        ]
