"""The `onnx` target: the optimized graph as one file, run by ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from orbitalc.data.rows import chunks
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.frontend.onnx_import import port_of, trial_input
from orbitalc.frontend.onnx_runner import open_session
from orbitalc.graph import Array, Graph
from orbitalc.passes.block_depthwise import block_depthwise
from orbitalc.passes.expand_elu import expand_elu
from orbitalc.targets.base import MODEL_FILE, Job, Runner, Target

# ONNX Runtime holds every intermediate tensor for a whole batch.
_VALUES_AT_ONCE = 2**21


class OnnxRunner(Runner):
    """Runs a model that orbitalc exported, at any batch size whatever size it declares."""

    runtime = "ONNX Runtime"

    def __init__(self, model: onnx.ModelProto, threads: int, optimize: bool = True) -> None:
        declared = trial_input(model)
        super().__init__(tuple(dim.dim_value for dim in declared.type.tensor_type.shape.dim[1:]))
        self._port = port_of(declared)
        for value in (declared, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        self._session = open_session(model, threads, optimize)

    def run(self, trials: Array) -> Sequence[Array]:
        if trials.size <= _VALUES_AT_ONCE:
            return self._run_batch(trials)
        parts = map(self._run_batch, chunks(trials, _VALUES_AT_ONCE))
        return [np.concatenate(outputs) for outputs in zip(*parts, strict=True)]

    def _run_batch(self, trials: Array) -> Sequence[Array]:
        feed = {self._port.name: trials.astype(self._port.dtype, copy=False)}
        outputs: list[Array] = self._session.run(None, feed)
        return outputs


class OnnxTarget(Target):
    summary = "one optimized ONNX file for any runtime"

    def prepare(self, graph: Graph, job: Job) -> Graph:
        return expand_elu(block_depthwise(graph))

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        model = read_onnx(folder / MODEL_FILE)
        # Its optimizer would round the biases of a quantized model too, and change the outputs.
        is_plain = all(node.op_type != "QuantizeLinear" for node in model.graph.node)
        return OnnxRunner(model, threads, optimize=is_plain)
