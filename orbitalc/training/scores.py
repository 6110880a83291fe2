"""Accuracy on labelled trials, clean and under a quick attack."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.equivalence import first_outputs, graph_model
from orbitalc.graph import Array, Graph
from orbitalc.ops.quantization import is_quantized
from orbitalc.passes.rewrites import rewritten
from orbitalc.robustness import Attacker
from orbitalc.robustness.assessment import SURVEY
from orbitalc.training.examples import Examples


class Screened(NamedTuple):
    clean: float
    robust: float


def quick_logits(graph: Graph, trials: Array) -> Array:
    """Through the rewritten graph, unless a last bit could move a quantized value a whole level."""
    graph = logits_graph(graph)
    return first_outputs(graph_model(graph if is_quantized(graph) else rewritten(graph)), trials)


def accuracy(graph: Graph, examples: Examples) -> float:
    return float(np.mean(quick_logits(graph, examples.trials).argmax(1) == examples.labels))


def screen(graph: Graph, examples: Examples, eps: float) -> Screened:
    """`robust` counts survivors of the `SURVEY` attack alone, so the full union may be lower."""
    attacker = Attacker(graph)
    right = attacker.logits(examples.trials).argmax(1) == examples.labels
    found = attacker.run(SURVEY, examples.trials, examples.labels, eps, stop=True)
    return Screened(float(right.mean()), float(np.mean(right & (found.margins > 0))))
