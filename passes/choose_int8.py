"""Chooses the layers of the mixed candidate, by their estimated cost with conversions included.

On a small model no layer pays by the estimate. The slowest then goes to INT8 alone, so that the
board can measure what the estimate only predicts.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from orbitalc.analysis.calibration import Peaks
from orbitalc.analysis.gpu_cost import arithmetic_microseconds, gpu_cost
from orbitalc.analysis.logits import before_saturation
from orbitalc.analysis.signals import spread_sample
from orbitalc.equivalence import first_outputs, graph_model
from orbitalc.graph import Array, Graph, Node, Value
from orbitalc.ops.quantization import quantize
from orbitalc.passes.fill_vectors import fill_vectors
from orbitalc.passes.insert_qdq import insert_qdq, quantizable

# On the median trial, as a share of the largest output. A layer that cancels an offset exceeds it.
_LARGEST_ERROR = 0.05
# The estimate cannot tell a smaller saving from none.
_LEAST_SAVING_US = 1.0
_JUDGED_TRIALS, _CONSIDERED_LAYERS = 9, 16


def choose_int8(graph: Graph, peaks: Mapping[Node, Peaks], trials: Array) -> list[Node]:
    """At least one layer. `peaks` covers the input of every quantizable one."""
    trials = spread_sample(trials, _JUDGED_TRIALS)
    expected = _logits(graph, trials)

    def is_faithful(layers: Sequence[Node]) -> bool:
        errors = np.abs(_logits(insert_qdq(graph, layers, peaks), trials) - expected).max(1)
        return bool(np.median(errors) <= _LARGEST_ERROR * np.median(np.abs(expected).max(1)))

    slowest = sorted(quantizable(graph), key=arithmetic_microseconds, reverse=True)
    del slowest[_CONSIDERED_LAYERS:]
    chosen: list[Node] = []
    lowest = _microseconds(graph, chosen)
    for layer in slowest:
        time = _microseconds(graph, [*chosen, layer])
        if time <= lowest - _LEAST_SAVING_US and is_faithful([*chosen, layer]):
            chosen, lowest = [*chosen, layer], time
    return chosen or [next((layer for layer in slowest if is_faithful([layer])), slowest[0])]


def _logits(graph: Graph, trials: Array) -> Array:
    outputs = tuple(map(before_saturation, graph.outputs))
    return first_outputs(graph_model(replace(graph, outputs=outputs)), trials)


def _microseconds(graph: Graph, layers: Sequence[Node]) -> float:
    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        node = old.on(*inputs)
        return node.on(quantize(node.source, 1, "in"), *node.constants) if old in layers else node

    return gpu_cost(fill_vectors(graph.map(build))).microseconds
