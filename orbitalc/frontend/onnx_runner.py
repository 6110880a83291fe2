"""Runs an ONNX model as it stands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime

from orbitalc.errors import ModelError
from orbitalc.graph import Array


def open_session(
    model: onnx.ModelProto, threads: int = 0, optimize: bool = True, without: Sequence[str] = ()
) -> Any:
    """`without` names optimizations to leave out."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    if not optimize:
        # A reference should be the plain reading of the file, and should leave the cores free.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_cpu_mem_arena = False
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        enable_fallback=0,
        disabled_optimizers=set(without),
    )


def run_file(model: onnx.ModelProto, feeds: list[dict[str, Array]]) -> list[Any]:
    try:
        session = open_session(model, optimize=False)
        return [session.run(None, feed) for feed in feeds]
    except Exception as refusal:  # neither runtime's errors share a base class
        # ONNX Runtime refuses some valid files: a newer opset, float64, dilated SAME_UPPER.
        from onnx.reference import ReferenceEvaluator

        try:
            with np.errstate(all="ignore"):
                return [ReferenceEvaluator(model).run(None, feed) for feed in feeds]
        except Exception:
            raise ModelError(f"the source model does not run: {refusal}") from None
