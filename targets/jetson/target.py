"""The `jetson-fp16` target: a bundle that TensorRT builds into an engine on the board."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orbitalc.analysis.cost import cost_of
from orbitalc.analysis.envelope import envelope_of
from orbitalc.graph import Array, Graph
from orbitalc.ops import Cast
from orbitalc.passes.precision_judge import FP16_TOLERANCE
from orbitalc.passes.precision_plan import FLOAT16
from orbitalc.passes.to_fp16 import to_fp16
from orbitalc.targets.base import Availability, Emitted, Job, Runner, Target
from orbitalc.targets.jetson.build_engine import UnavailableError, this_board
from orbitalc.targets.jetson.bundle import SCRIPT_FILE, make_vectors, write_bundle
from orbitalc.targets.jetson.respell import respell
from orbitalc.targets.jetson.runners import EngineRunner, SimulatedRunner

# The board script names its engines otherwise, so a later compile never has to replace one of them.
ENGINE_FILE = "model.engine"


class JetsonFp16Target(Target):
    summary = "FP16 ONNX, test vectors and a script that builds the TensorRT engine"
    tolerance = FP16_TOLERANCE

    # From `prepare`, because `emit` no longer has the FP32 graph.
    _vectors: dict[str, Array]

    def prepare(self, graph: Graph, job: Job) -> Graph:
        envelope = envelope_of(graph, job.trials, job.has_data)
        self._vectors = make_vectors(graph, envelope)
        return to_fp16(respell(graph), envelope)

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        write_bundle(folder, self._vectors, self.tolerance)
        precision, availability, built = _precision(graph), self.availability(), None
        if availability.can_build:
            shutil.copyfile(EngineRunner(folder).engine_path, folder / ENGINE_FILE)
            built = {"file": ENGINE_FILE, "tensorrt": this_board().version, "gpu": this_board().gpu}
            outcome = (
                f"Built {ENGINE_FILE}, which is only for {availability.note}. For another board"
            )
        else:
            outcome = f"No engine was built, because {availability.note}. To build and check one"
        # The leading dot keeps a relative path from reading as an option.
        command = shlex.join(["python3", os.path.join(".", job.destination, SCRIPT_FILE)])
        notes = [
            _precision_note(precision["fp16_share"], job),
            f"{outcome}, copy the folder to the board and run: {command}",
        ]
        return Emitted({**precision, "engine": built, "command": command}, notes)

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        if self.availability().can_run:
            return EngineRunner(folder)
        return SimulatedRunner(folder, threads)

    def availability(self) -> Availability:
        try:
            board = this_board()
        except UnavailableError as error:
            return Availability(False, False, str(error))
        return Availability(True, True, f"TensorRT {board.version} and {board.gpu}")


def _precision(graph: Graph) -> dict[str, Any]:
    half = [node for node in graph.nodes if node.dtype == FLOAT16]
    casts = [node for node in graph.nodes if isinstance(node.op, Cast)]
    others = {*half, *casts}
    return {
        "fp16_share": sum(node.op.macs(node) for node in half) / max(cost_of(graph).macs, 1),
        "casts": len(casts),
        "fp32_nodes": [graph.names[node] for node in graph.nodes if node not in others],
    }


def _precision_note(share: float, job: Job) -> str:
    note = f"{share:.1%} of the multiply-adds are in FP16."
    if job.has_data:
        return f"{note} It is safe for input at the scale of the data."
    if share < 0.9:
        return f"{note} The input's unit and offset are unknown; --data may allow more."
    return note
