"""Emits C, and builds it for the processor at hand.

An artifact holds source and no machine code. Loading it generates the C afresh from `model.onnx`,
for this processor, and keeps the library in the user's cache. So a moved artifact never meets an
illegal instruction, and loading a stranger's artifact runs none of its code.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orbitalc.codegen.machine import MACHINES, Machine
from orbitalc.errors import InputError, MissingToolError
from orbitalc.graph import Graph
from orbitalc.targets.base import Availability, Emitted, Job, Runner, Target
from orbitalc.targets.c_files import c_prefix, stored_graph
from orbitalc.targets.cpu.library import cached_library
from orbitalc.targets.cpu.preprocessing import emit_preprocessing
from orbitalc.targets.cpu.runner import CpuRunner
from orbitalc.targets.cpu.source import CSource
from orbitalc.targets.cpu.toolchain import system_toolchain


class CpuTarget(Target):
    summary = "fused, vectorized C with no dependencies"
    options = ("cpu",)

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        cpu, prefix = job.options.get("cpu", "native"), c_prefix(job.name)
        machine = _machine(cpu)
        source = CSource(stored := stored_graph(folder), machine, prefix)
        source.write(folder)
        cached_library(stored, machine, lambda: source)
        sizes = {"workspace_bytes": source.workspace_bytes, "constant_bytes": source.constant_bytes}
        notes = [
            f"Call {prefix}_run from model.h. It is tiled for {machine.name}, and needs "
            f"{source.workspace_bytes:,} bytes of workspace and "
            f"{source.constant_bytes:,} of constants."
        ]
        notes += emit_preprocessing(graph, folder, prefix)
        return Emitted({"cpu": cpu, "tiled_for": machine.name, "prefix": prefix, **sizes}, notes)

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        graph, machine = stored_graph(folder), _machine(details["cpu"])
        library = cached_library(graph, machine, lambda: CSource(graph, machine))
        return CpuRunner(graph, library, threads)

    def availability(self) -> Availability:
        try:
            return Availability(True, True, f"tiles for {system_toolchain().machine.name}")
        except MissingToolError as error:
            return Availability(False, False, str(error))


def _machine(name: str) -> Machine:
    if name != "native" and name not in MACHINES:
        raise InputError(f"there is no cpu {name!r}; choose from native, {', '.join(MACHINES)}")
    return MACHINES.get(name) or system_toolchain().machine
