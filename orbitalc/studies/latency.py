"""Measures each width's latency on a target. Call it only while no job runs."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from orbitalc import __version__
from orbitalc.analysis.signals import probe_trials
from orbitalc.graph import Graph
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.timing import time_calls
from orbitalc.studies.exploration import Variants
from orbitalc.studies.jobs import digest
from orbitalc.studies.steps import decode
from orbitalc.studies.store import Store
from orbitalc.targets import get_target
from orbitalc.targets.base import Job, Target

_SECONDS_PER_WIDTH = 0.25


def measure_latency(variants: Variants, target_name: str | None, store: Store) -> None:
    """Weights have no effect on speed, so models with the same layers share one measurement."""
    if target_name is None or not (target := get_target(target_name)).availability().can_run:
        return
    models = {str(variant.reduction): variant.model for variant in variants.values()}
    graphs = {reduction: decode(model) for reduction, model in models.items()}
    layers = {reduction: _layers(graph) for reduction, graph in graphs.items()}
    key = f"latency-{digest([__version__, platform.node(), target_name, layers])}"
    if (latencies := store.get(key)) is None:
        with tempfile.TemporaryDirectory() as scratch:
            calls = {r: _one_trial(graph, target, Path(scratch, r)) for r, graph in graphs.items()}
            times = time_calls(calls, _SECONDS_PER_WIDTH * len(calls))
        latencies = {reduction: float(np.median(times[reduction])) * 1e6 for reduction in times}
        store.put(key, latencies)
    for variant in variants.values():
        variant.latency_us = latencies[str(variant.reduction)]


def _layers(graph: Graph) -> list[object]:
    return [graph.input.shape, *([n.op.title, n.shape, n.op.macs(n)] for n in graph.nodes)]


def _one_trial(graph: Graph, target: Target, folder: Path) -> Callable[[], object]:
    folder.mkdir()
    job = Job("candidate", folder, probe_trials(graph, 8), has_data=False)
    runner = target.open(folder, target.build(rewritten(graph), folder, job).details, threads=1)
    return partial(runner, job.trials[:1])
