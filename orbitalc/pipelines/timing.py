"""Times an artifact beside ONNX Runtime on the source model."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from orbitalc.analysis.signals import probe_trials
from orbitalc.errors import InputError, MissingToolError
from orbitalc.frontend.onnx_runner import open_session
from orbitalc.graph import Array
from orbitalc.pipelines.artifact import SOURCE_FILE, Artifact, Report
from orbitalc.pipelines.rivals import compile_rivals
from orbitalc.pipelines.source import Source, open_source
from orbitalc.targets import get_target

_ROUNDS, _SECONDS = 8, 2.0


def time_calls(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, Array]:
    """Seconds for each call made. Contenders take turns, so a busy spell slows them alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            call()  # brings its code and data back into the cache
            now, stop = -np.inf, time.perf_counter() + seconds / _ROUNDS / len(calls)
            while now < stop:
                start = time.perf_counter()
                call()
                now = time.perf_counter()
                samples[name].append(now - start)
    return {name: np.array(times) for name, times in samples.items()}


def time_artifact(artifact: Artifact, batch: int, seconds: float | None) -> Report:
    if batch < 1 or not (seconds is None or 0 < seconds < np.inf):
        raise InputError("the batch size and the time must be above zero")
    if figures := artifact.own_figures():
        return figures
    target = get_target(artifact.report["target"])
    if target.rivals and target.availability().can_run:
        with tempfile.TemporaryDirectory() as scratch:
            rivals, notes = compile_rivals(artifact, Path(scratch))
            return {**target.compete(artifact.path, rivals, seconds), "notes": notes}
    seconds = seconds or _SECONDS
    single = artifact.runner(threads=1)
    if single.simulated:
        raise MissingToolError(
            f"this machine can only imitate {artifact.report['target']}, so a timing would mean "
            "nothing; run bench on the hardware"
        )
    source = open_source(artifact.path / SOURCE_FILE, None, artifact.report["input_shape"])
    trials = probe_trials(source.graph, batch)
    one = trials[:1]
    times = time_calls({"artifact": partial(single, one), **_baseline(source, one)}, seconds / 2)
    (batched,) = time_calls({"": partial(artifact.runner(), trials)}, seconds / 2).values()
    latency = float(np.median(times["artifact"]))
    baseline = float(np.median(times["source"])) if "source" in times else None
    return {
        "runtime": single.runtime,
        "latency_us": latency * 1e6,
        "latency_p99_us": float(np.percentile(times["artifact"], 99)) * 1e6,
        "source_latency_us": baseline and baseline * 1e6,
        "speedup": baseline and baseline / latency,
        "batch": batch,
        "trials_per_second": batch / float(np.median(batched)),
    }


def _baseline(source: Source, trial: Array) -> dict[str, Callable[[], object]]:
    """ONNX Runtime on one trial of the source, if it can run that."""
    port = source.graph.input_port
    try:
        call = partial(
            open_session(source.model, 1).run, None, {port.name: trial.astype(port.dtype)}
        )
        call()
    except Exception:  # ONNX Runtime's errors share no base class
        return {}
    return {"source": call}
