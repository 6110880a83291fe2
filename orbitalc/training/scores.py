"""Accuracy on labelled trials."""

from __future__ import annotations

import numpy as np

from orbitalc.analysis.logits import logits_graph
from orbitalc.equivalence import graph_model
from orbitalc.graph import Array, Graph
from orbitalc.training.examples import Examples

_BATCH = 16


def accuracy(graph: Graph, examples: Examples) -> float:
    model = graph_model(logits_graph(graph))
    batches = np.split(examples.trials, range(_BATCH, len(examples), _BATCH))
    logits: Array = np.concatenate([model(batch)[0] for batch in batches])
    return float(np.mean(logits.argmax(1) == examples.labels))
