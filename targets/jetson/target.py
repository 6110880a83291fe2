"""The `jetson-fp16` and `jetson-int8` targets: bundles that TensorRT builds on the board."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orbitalc.analysis.envelope import Envelope, envelope_of
from orbitalc.analysis.gpu_cost import gpu_cost
from orbitalc.equivalence import QUANTIZED_TOLERANCE
from orbitalc.errors import InputError
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.graph import Graph
from orbitalc.ops.quantization import is_quantized
from orbitalc.passes.precision_judge import FP16_TOLERANCE
from orbitalc.targets.base import MODEL_FILE, Availability, Emitted, Job, Loader, Runner, Target
from orbitalc.targets.jetson import candidates
from orbitalc.targets.jetson.board.bundle import FP16, Bundle
from orbitalc.targets.jetson.board.contest import LEAST_AGREEMENT, hold_contest
from orbitalc.targets.jetson.board.errors import UnavailableError
from orbitalc.targets.jetson.board.machine import this_board
from orbitalc.targets.jetson.board.measuring import Method
from orbitalc.targets.jetson.board.power import find_meter
from orbitalc.targets.jetson.bundle import SCRIPT_FILE, Candidate, write_bundle
from orbitalc.targets.jetson.runners import (
    EngineRunner,
    SimulatedRunner,
    as_orbitalc_errors,
    engine_cache,
)

# The board script names its engines otherwise, so a later compile never has to replace one of them.
ENGINE_FILE = "model.engine"


class JetsonFp16Target(Target):
    summary = "FP16 ONNX, test vectors and a script that builds the TensorRT engine"
    tolerance = FP16_TOLERANCE
    rivals = ("cpu", "cuda")

    def build(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        envelope = envelope_of(graph, job.trials, job.has_data)
        made = self._candidates(graph, envelope, job)
        write_bundle(folder, made, envelope)
        availability, built = self.availability(), None
        if availability.can_build:
            shutil.copyfile(EngineRunner(folder).engine_path, folder / ENGINE_FILE)
            built = {"file": ENGINE_FILE, **this_board().describe()}
            outcome = (
                f"Built {ENGINE_FILE}, which is only for {availability.note}. For another board"
            )
        else:
            outcome = f"No engine was built, because {availability.note}. To build and check one"
        # The leading dot keeps a relative path from reading as an option.
        command = shlex.join(["python3", os.path.join(".", job.destination, SCRIPT_FILE)])
        details = {
            **candidates.describe_precision(made[0].graph),
            "candidates": {one.name: candidates.describe_candidate(one) for one in made},
            "engine": built,
            "command": command,
        }
        advice = f"{outcome}, copy the folder to the board and run: {command}"
        return Emitted(details, [*self._notes(made, job), advice])

    def _candidates(self, graph: Graph, envelope: Envelope, job: Job) -> list[Candidate]:
        if is_quantized(graph):
            raise InputError("the model is already quantized; compile it for jetson-int8")
        return [candidates.optimized(FP16, MODEL_FILE, graph, envelope)]

    def _notes(self, made: Sequence[Candidate], job: Job) -> list[str]:
        share = candidates.describe_precision(made[0].graph)["fp16_share"]
        note = f"{share:.1%} of the multiply-adds are in FP16."
        if job.has_data:
            return [f"{note} It is safe for input at the scale of the data."]
        if share < 0.9:
            return [f"{note} The input's unit and offset are unknown; --data may allow more."]
        return [note]

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        if self.availability().can_run:
            return EngineRunner(folder)
        return SimulatedRunner(read_onnx(folder / MODEL_FILE), threads)

    def suited_to(self, quantized: bool) -> Target:
        return JetsonInt8Target() if quantized else JetsonFp16Target()

    def compete(
        self, folder: Path, rivals: Mapping[str, Loader], seconds: float | None
    ) -> dict[str, Any]:
        method = Method() if seconds is None else Method(seconds=seconds)
        with as_orbitalc_errors():
            return hold_contest(Bundle(folder), engine_cache(), method, find_meter(), rivals)

    def availability(self) -> Availability:
        try:
            board = this_board()
        except UnavailableError as error:
            return Availability(False, False, str(error))
        return Availability(True, True, f"TensorRT {board.version} and {board.gpu}")


class JetsonInt8Target(JetsonFp16Target):
    summary = "mixed, FP16 and all-INT8 ONNX, and a script that keeps the fastest engine"
    tolerance = QUANTIZED_TOLERANCE
    quantizes = True

    def _candidates(self, graph: Graph, envelope: Envelope, job: Job) -> list[Candidate]:
        made = [candidates.optimized("mixed", MODEL_FILE, graph, envelope)]
        if job.float_graph is None:
            return made
        made.append(candidates.optimized(FP16, "model-fp16.onnx", job.float_graph, envelope))
        if job.all_int8_graph:
            made.append(candidates.naive("int8", "model-int8.onnx", job.all_int8_graph))
        if not job.has_data:
            return made
        return [candidates.with_agreement(one, job.float_graph, job.trials) for one in made]

    def _notes(self, made: Sequence[Candidate], job: Job) -> list[str]:
        notes = [
            f"The board will not keep {one.name}: it gives the float model's class on only "
            f"{one.agreement:.1%} of the training trials."
            for one in made
            if one.agreement < LEAST_AGREEMENT
        ]
        if min(made, key=lambda one: gpu_cost(one.graph).microseconds).name == FP16:
            notes.append(
                "By the estimate, INT8 does not pay for this model, and FP16 will be the fastest. "
                "The board script measures that."
            )
        return notes
