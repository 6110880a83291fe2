"""Emits CUDA, and builds it for the GPU at hand.

As with the `cpu` target, loading an artifact generates its code afresh from `model.onnx`.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orbitalc.analysis.envelope import envelope_of
from orbitalc.analysis.rounding import with_real_rounding
from orbitalc.codegen.gpu.device import GPUS, Gpu
from orbitalc.codegen.gpu.schedule import Schedule
from orbitalc.equivalence import TOLERANCE
from orbitalc.errors import InputError, MissingToolError
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.graph import Graph, Node
from orbitalc.passes.precision_judge import FP16_TOLERANCE
from orbitalc.passes.precision_plan import FLOAT16
from orbitalc.passes.to_fp16 import to_fp16
from orbitalc.targets.base import MODEL_FILE, Availability, Emitted, Job, Runner, Target
from orbitalc.targets.c_files import c_prefix, stored_graph
from orbitalc.targets.cpu.preprocessing import emit_preprocessing
from orbitalc.targets.cuda.bindings import has_nvrtc
from orbitalc.targets.cuda.driver import device_named
from orbitalc.targets.cuda.nvrtc import nvrtc_compiler
from orbitalc.targets.cuda.runner import CudaRunner
from orbitalc.targets.cuda.source import CudaSource, source_of
from orbitalc.targets.onnx_runtime import OnnxRunner

_STORAGES = "fp32", "fp16"


class _RunnerWithoutGpu(OnnxRunner):
    runtime = "ONNX Runtime, in place of a GPU"
    simulated = True

    def __init__(self, folder: Path, threads: int) -> None:
        super().__init__(with_real_rounding(read_onnx(folder / MODEL_FILE)), threads, False)


class CudaTarget(Target):
    summary = "the whole model in one CUDA kernel, where it fits"
    options = ("gpu", "storage")

    def prepare(self, graph: Graph, job: Job) -> Graph:
        self._gpu(job)
        if (storage := job.options.get("storage", "fp32")) not in _STORAGES:
            raise InputError(f"there is no storage {storage!r}; choose from {', '.join(_STORAGES)}")
        if storage == "fp32":
            return graph
        return to_fp16(graph, envelope_of(graph, job.trials, job.has_data))

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        gpu, prefix, stored = self._gpu(job), c_prefix(job.name), stored_graph(folder)
        half = [graph.names[node] for node in graph.nodes if node.dtype == FLOAT16]
        source = source_of(stored, gpu, _named(stored, half))
        schedules = [_describe(source, schedule) for schedule in source.schedules]
        source.write(stored, folder, prefix)
        notes = [
            f"Call {prefix}_run from model.h, and build with: "
            f"nvcc -std=c++17 -arch={gpu.architecture} -c model.cu",
            *(_schedule_note(facts, len(schedules) > 1) for facts in schedules),
            *emit_preprocessing(graph, folder, prefix),
        ]
        if (availability := self.availability()).can_run:
            self.open(folder, {"fp16_nodes": half}, 1).check_more(job.trials)
        else:
            notes.append(f"The kernels were not run: {availability.note}.")
        details = {"architecture": gpu.architecture, "prefix": prefix, "schedules": schedules}
        return Emitted(
            {**details, "fp16_nodes": half}, notes, FP16_TOLERANCE if half else TOLERANCE
        )

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        if not self.availability().can_run:
            return _RunnerWithoutGpu(folder, threads)
        graph = stored_graph(folder)
        return CudaRunner(graph, device_named(), _named(graph, details["fp16_nodes"]))

    def availability(self) -> Availability:
        try:
            device = device_named()
        except MissingToolError as error:
            return Availability(has_nvrtc(), False, str(error))
        return Availability(True, True, f"{device.name}, {device.gpu.architecture}")

    def _gpu(self, job: Job) -> Gpu:
        name = job.options.get("gpu", "native")
        if name == "native":
            return device_named().gpu if self.availability().can_run else GPUS["orin"]
        if name not in GPUS:
            raise InputError(f"there is no gpu {name!r}; choose from native, {', '.join(GPUS)}")
        return GPUS[name]


def _named(graph: Graph, names: list[str]) -> set[Node]:
    return {node for node in graph.nodes if node.name in names}


def _describe(source: CudaSource, schedule: Schedule) -> dict[str, Any]:
    binary = source.built(schedule, nvrtc_compiler()).binary if has_nvrtc() else None
    launches = source.rendered(schedule).launches
    return {
        "name": schedule.name,
        "best_up_to": schedule.best_up_to or None,
        "launches": len(launches),
        "phases": len(schedule.phases),
        "blocks": max(launch.blocks for launch in launches),
        "shared_bytes": launches[0].shared_bytes,
        "workspace_bytes": schedule.workspace_bytes,
        "registers": binary and binary.registers,
        "spilled_bytes": binary and binary.spilled_bytes,
    }


def _schedule_note(facts: Mapping[str, Any], has_rival: bool) -> str:
    if facts["name"] == "spread":
        few = "One trial" if facts["best_up_to"] == 1 else f"Up to {facts['best_up_to']} trials"
        return f"{few}: one launch, with each trial spread over {facts['blocks']} blocks."
    batches = "Larger batches" if has_rival else "Any batch"
    if facts["name"] == "fused":
        return (
            f"{batches}: one launch, in {facts['shared_bytes']:,} bytes of shared memory a trial."
        )
    return f"{batches}: {facts['launches']} kernels in a CUDA graph; a trial exceeds shared memory."
