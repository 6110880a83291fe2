"""How large each tensor gets."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from orbitalc.analysis.envelope import Envelope
from orbitalc.equivalence import activations
from orbitalc.graph import Array, Graph, Node


@dataclass(frozen=True)
class Range:
    peak: float  # the largest magnitude on any trial
    typical: float  # the root mean square on the median usual trial


def measure_ranges(graph: Graph, envelope: Envelope) -> dict[Node, Range]:
    """Values that are not finite in float32 either, such as masks, do not count."""
    nodes, trials = (graph.input, *graph.nodes), [envelope.trials, envelope.artefacts]
    peaks, typical = [], []
    for index, values in enumerate(activations(graph, nodes, np.concatenate(trials))):
        peaks.append([_peak(values[node]) for node in nodes])
        if index < len(envelope.usual):
            typical.append([_root_mean_square(values[node]) for node in nodes])
    ranges = map(Range, np.max(peaks, 0).tolist(), np.median(typical, 0).tolist())
    return dict(zip(nodes, ranges, strict=True))


def _peak(value: Array) -> float:
    peak = float(max(value.max(), -value.min()))
    return peak if math.isfinite(peak) else _peak(_finite(value))


def _root_mean_square(value: Array) -> float:
    return math.sqrt(np.square(_finite(value), dtype=float).mean())


def _finite(value: Array) -> Array:
    return np.where(np.isfinite(value), value, 0)
