"""Reads any classifier's output as class logits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from orbitalc.equivalence import graph_model
from orbitalc.graph import Array, Graph
from orbitalc.ops import Rearrange, Reshape, Softmax
from orbitalc.ops.layout import reshape
from orbitalc.training.examples import Examples

_BATCH = 16


def logits_graph(graph: Graph) -> Graph:
    """The graph up to its class logits, as one vector, without a final Softmax."""
    node = graph.outputs[0]
    while isinstance(node.op, Rearrange | Reshape | Softmax):
        node = node.source
    logits = reshape(node, (node.size,))
    return replace(graph, outputs=(logits,), output_ports=graph.output_ports[:1])


def accuracy(graph: Graph, examples: Examples) -> float:
    model = graph_model(logits_graph(graph))
    batches = np.split(examples.trials, range(_BATCH, len(examples), _BATCH))
    logits: Array = np.concatenate([model(batch)[0] for batch in batches])
    return float(np.mean(logits.argmax(1) == examples.labels))
