"""Accuracy on labelled trials, clean and under a quick attack."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.equivalence import first_outputs, graph_model
from orbitalc.graph import Graph
from orbitalc.robustness import Attacker
from orbitalc.robustness.assessment import SURVEY
from orbitalc.training.examples import Examples


class Screened(NamedTuple):
    clean: float
    robust: float


def accuracy(graph: Graph, examples: Examples) -> float:
    logits = first_outputs(graph_model(logits_graph(graph)), examples.trials)
    return float(np.mean(logits.argmax(1) == examples.labels))


def screen(graph: Graph, examples: Examples, eps: float) -> Screened:
    """`robust` counts survivors of the `SURVEY` attack alone, so the full union may be lower."""
    attacker = Attacker(graph)
    right = attacker.logits(examples.trials).argmax(1) == examples.labels
    found = attacker.run(SURVEY, examples.trials, examples.labels, eps, stop=True)
    return Screened(float(right.mean()), float(np.mean(right & (found.margins > 0))))
