"""Reads any classifier's output as class logits, or as probabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from orbitalc.analysis.homogeneity import only_moves
from orbitalc.equivalence import Model, first_outputs
from orbitalc.errors import ModelError
from orbitalc.graph import Array, Constant, Graph, Node
from orbitalc.ops import Binary, Dropout, Quantize, Rearrange, Reshape, Slice, Softmax, Unary
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.indexing import take
from orbitalc.ops.layout import reshape

# A guard against log(0) moves a probability by less than this.
_GUARD = 1e-3


@dataclass(frozen=True)
class Head:
    """What follows a classifier's `logits`, and on which `scale` that leaves its output.

    A single score is that of class 1 against class 0. It may be the `column` of a two-way Softmax.
    """

    logits: Node
    scale: Literal["logit", "probability", "log", "tanh"]
    column: int | None = None

    @classmethod
    def of(cls, graph: Graph) -> Head:
        output = graph.outputs[0]
        if output.size != max(output.shape, default=1):
            raise ModelError(
                f"the model must give one score for each class, not shape {output.shape}"
            )
        node, logged, column = output, False, None
        while True:
            op = node.op
            if op == Unary("Log"):
                logged = True
            elif isinstance(op, Slice) and (node.size, node.source.size) == (1, 2):
                column = op.start
            elif not (isinstance(op, Rearrange | Reshape | Dropout | Quantize) or _is_guard(node)):
                break
            node = node.source
        if isinstance(op, Softmax):
            return cls(node.source, "log" if logged or op.log else "probability", column)
        if column is None and op == Unary("Sigmoid"):
            return cls(node.source, "log" if logged else "probability")
        if column is None and op == Unary("Tanh") and not logged:
            return cls(node.source, "tanh")
        while isinstance(output.op, Rearrange | Reshape):
            output = output.source
        return cls(output, "logit")

    def classes(self, model: Model, trials: Array) -> Array:
        return self.probabilities(first_outputs(model, trials)).argmax(1)

    def probabilities(self, outputs: Array) -> Array:
        """A column for each class, in float64 so that small differences survive."""
        scores, single = outputs.astype(float), outputs.shape[1] == 1
        if self.scale == "logit" or (self.scale != "probability" and not single):
            logits = np.hstack([np.zeros_like(scores), scores]) if single else scores
            with np.errstate(invalid="ignore"):
                weights = np.exp(logits - logits.max(1, keepdims=True))
            probabilities: Array = weights / weights.sum(1, keepdims=True)
            return probabilities
        if self.scale != "probability":
            scores = np.exp(scores) if self.scale == "log" else (1 + scores) / 2
        return np.hstack([1 - scores, scores]) if single else scores


def _is_guard(node: Node) -> bool:
    op = node.op
    if isinstance(op, Unary) and op.kind == "Clip":
        return op.parameters[0] < _GUARD and op.parameters[1] > 1 - _GUARD
    if op == Binary("Add") and node.constants and node.shape == node.source.shape:
        return bool(np.abs(node.constants[0].array).max() < _GUARD)
    return False


def before_saturation(output: Node) -> Node:
    """What a closing Softmax or Sigmoid reads, or else the output itself."""
    node = output
    while only_moves(node) and len(node.inputs) == 1:
        node = node.source
    return node.source if node.op.title in ("Softmax", "Sigmoid") else output


def logits_graph(graph: Graph) -> Graph:
    """The graph up to its class logits, as one vector."""
    head = Head.of(graph)
    logits = reshape(head.logits, (head.logits.size,))
    if head.column == 0:
        logits = take(logits, 0, [1, 0])
    if logits.size == 1:
        logits = binary("Mul", logits, Constant(np.array([0, 1], np.float32), "classes", "fixed"))
    return replace(graph, outputs=(logits,), output_ports=graph.output_ports[:1])
