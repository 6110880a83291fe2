"""Measures latency on a target, and energy where there is a meter. No job may run meanwhile."""

from __future__ import annotations

import platform
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from orbitalc import __version__
from orbitalc.graph import Graph
from orbitalc.ops.quantization import is_quantized
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.rivals import compiled_loader
from orbitalc.pipelines.timing import time_calls
from orbitalc.studies.exploration import Variants
from orbitalc.studies.jobs import Product, digest
from orbitalc.studies.steps import decode
from orbitalc.studies.store import Store
from orbitalc.targets import get_target
from orbitalc.targets.base import Loader
from orbitalc.targets.jetson.board.measuring import Method, measure
from orbitalc.targets.jetson.board.power import Meter, find_meter

_SECONDS_PER_WIDTH = 0.25
# A power rail gives ten readings a second.
_METERED = Method(runs=3, seconds=2.0)


def measure_latency(variants: Variants, target_name: str | None, store: Store) -> None:
    """Weights have no effect on speed, so models with the same layers share one measurement."""
    if target_name is None or not (target := get_target(target_name)).availability().can_run:
        return
    by_name = {name: decode(variant.model) for name, variant in variants.items()}
    kinds = {name: digest(_layers(graph)) for name, graph in by_name.items()}
    graphs, meter = {kinds[name]: graph for name, graph in by_name.items()}, find_meter()
    key = f"costs-{digest([__version__, platform.node(), target_name, bool(meter), list(graphs)])}"
    if (costs := store.get(key)) is None:
        with tempfile.TemporaryDirectory() as scratch:
            loaders = {
                kind: compiled_loader(
                    rewritten(graph), target.suited_to(is_quantized(graph)), Path(scratch, kind)
                )
                for kind, graph in graphs.items()
            }
            costs = _measured(loaders, meter)
        store.put(key, costs)
    for name, variant in variants.items():
        variant.latency_us = costs[kinds[name]]["latency_us"]
        variant.energy_uj = costs[kinds[name]]["energy_uj"]


def _layers(graph: Graph) -> list[object]:
    return [graph.input.shape, *([n.op.title, n.shape, n.op.macs(n)] for n in graph.nodes)]


def _measured(loaders: Mapping[str, Loader], meter: Meter | None) -> Product:
    if meter:
        costs = measure(loaders, _METERED, meter)
        if all(cost["energy_uj"] for cost in costs.values()):
            return costs
    calls = {kind: load() for kind, load in loaders.items()}
    times = time_calls(calls, _SECONDS_PER_WIDTH * len(calls))
    medians = {kind: float(np.median(times[kind])) * 1e6 for kind in times}
    return {kind: {"latency_us": median, "energy_uj": None} for kind, median in medians.items()}
