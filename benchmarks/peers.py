"""The runtimes to beat, each on one thread in FP32, and the timing that all benchmarks share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from orbitalc.frontend.onnx_runner import open_session
from orbitalc.graph import Array
from orbitalc.pipelines.timing import time_calls

Run = Callable[[Array], object]


def models_folder() -> Path:
    if "ORBITALC_TEST_DATA" not in os.environ:
        sys.exit("set ORBITALC_TEST_DATA to the folder that holds models/zoo")
    return Path(os.environ["ORBITALC_TEST_DATA"], "models")


def onnx_runtime(path: Path) -> Run:
    session = open_session(onnx.load(path), threads=1)
    name = session.get_inputs()[0].name
    return lambda trial: session.run(None, {name: trial})


def openvino(path: Path, shape: tuple[int, ...]) -> Run | None:
    """None if OpenVINO cannot load the model."""
    sys.modules["openvino_telemetry"] = None  # or it reports usage to its maker
    import openvino as ov

    core, settings = ov.Core(), {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    settings["ENABLE_CPU_PINNING"] = False  # or every copy would take the same core
    try:
        model = core.read_model(path)
        model.reshape([1, *shape])
        request = core.compile_model(model, "CPU", settings).create_infer_request()
    except (RuntimeError, ov.frontend.OpConversionFailure):
        return None
    return partial(request.infer, share_inputs=True, share_outputs=True)


def peers(path: Path, shape: tuple[int, ...]) -> dict[str, Run]:
    found = {"ONNX Runtime": onnx_runtime(path), "OpenVINO": openvino(path, shape)}
    return {name: run for name, run in found.items() if run}


def noise(count: int, shape: tuple[int, ...]) -> Array:
    return np.random.default_rng(0).standard_normal((count, *shape), dtype=np.float32)


def median_microseconds(runs: Mapping[str, Run], trials: Array, seconds: float) -> dict[str, float]:
    times = time_calls({name: partial(run, trials) for name, run in runs.items()}, seconds)
    return {name: float(np.median(samples)) * 1e6 for name, samples in times.items()}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
