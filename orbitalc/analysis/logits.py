"""Reads any classifier's output as class logits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from orbitalc.errors import ModelError
from orbitalc.graph import Constant, Graph, Node
from orbitalc.ops import Rearrange, Reshape, Softmax, Unary
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.layout import reshape


def logits_graph(graph: Graph) -> Graph:
    """The graph up to its class logits, as one vector, without a final Softmax or Sigmoid.

    A single score is the logit of class 1 against class 0.
    """
    node = graph.outputs[0]
    if node.size != max(node.shape, default=1):
        raise ModelError(f"the model must give one score for each class, not shape {node.shape}")
    while _keeps_logits(node):
        node = node.source
    logits = reshape(node, (node.size,))
    if node.size == 1:
        logits = binary("Mul", logits, Constant(np.array([0, 1], np.float32), "classes", "fixed"))
    return replace(graph, outputs=(logits,), output_ports=graph.output_ports[:1])


def _keeps_logits(node: Node) -> bool:
    if node.op == Unary("Log"):
        source = node.source
        while isinstance(source.op, Rearrange | Reshape):
            source = source.source
        return isinstance(source.op, Softmax)
    return isinstance(node.op, Rearrange | Reshape | Softmax) or node.op == Unary("Sigmoid")
