"""What a node does to each element alone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orbitalc.equivalence import graph_model
from orbitalc.graph import FLOAT32, Array, Graph, Node
from orbitalc.ops import (
    BatchNorm,
    Binary,
    Unary,
    Window,
    placeholder,
)

_HUGE = 1e30


def is_pointwise(node: Node) -> bool:
    """Whether it applies one function to every element."""
    if isinstance(node.op, Binary):
        return len(node.constants) == 1 and node.constants[0].array.size == 1
    return isinstance(node.op, Unary)


def affine_of(node: Node) -> tuple[Array, Array] | None:
    """The factor and the offset that it gives each element, if that is what it does."""
    op, arrays = node.op, [constant.array.astype(float) for constant in node.constants]
    if isinstance(op, BatchNorm):
        scale, shift, mean, variance = (x.reshape(-1, *[1] * len(node.shape[1:])) for x in arrays)
        factor = scale / np.sqrt(variance + op.epsilon)
        return factor, shift - mean * factor
    assert isinstance(op, Binary)
    (value,), is_first, one = arrays, node.inputs[0] is node.source, np.ones(1)
    if node.shape != node.source.shape or (op.kind == "Div" and not (is_first and value.all())):
        return None
    return {
        "Add": lambda: (one, value),
        "Sub": lambda: (one, -value) if is_first else (-one, value),
        "Mul": lambda: (value, 0 * one),
        "Div": lambda: (1 / value, 0 * one),
    }.get(op.kind, lambda: None)()


def evaluate_run(run: Sequence[Node], sums: bool, window: Window, means: Array) -> Array:
    """A run of pointwise nodes at these values. It gives no infinity, and 0 where undefined."""
    values = means * window.taps if sums else means
    if not run:
        return values
    x = y = placeholder(*[1] * len(run[0].shape))
    for node in run:
        y = node.on(*(y if isinstance(value, Node) else value for value in node.inputs))
    (results,) = graph_model(Graph.between(x, y))(values.reshape(-1, *x.shape).astype(FLOAT32))
    return np.nan_to_num(results.astype(float), posinf=_HUGE, neginf=-_HUGE).reshape(means.shape)
