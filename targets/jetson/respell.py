"""Respells the operators that the TensorRT of some JetPack cannot parse."""

from __future__ import annotations

import functools

import numpy as np

from orbitalc.graph import FLOAT32, Constant, Graph, Node, Private
from orbitalc.ops import Concat, LayerNorm, Pool, Reduce, Unary
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.indexing import pad, take


def respell(graph: Graph) -> Graph:
    return graph.rewrite([_layer_norm, _constant_in_concat, _dilated_pool])


def _layer_norm(node: Node, _: Private) -> Node | None:
    """TensorRT 8.5 has no LayerNormalization."""
    if not isinstance(node.op, LayerNorm):
        return None
    name, mean = node.name, Reduce(len(node.shape) - 1, "Mean")
    centred = binary("Sub", node.source, mean(node.source, name=f"{name}.mean"), f"{name}.centred")
    variance = mean(Unary("Pow", (2.0,))(centred, name=f"{name}.square"), name=f"{name}.variance")
    padded = binary("Add", variance, node.op.epsilon, f"{name}.epsilon")
    result = binary("Div", centred, Unary("Sqrt")(padded, name=f"{name}.deviation"), name)
    for kind, constant in zip(("Mul", "Add"), node.constants, strict=False):
        result = binary(kind, result, constant, name)
    return result


def _constant_in_concat(node: Node, _: Private) -> Node | None:
    """Pads and adds instead. Repeating a constant for each trial needs the input's batch size, and
    TensorRT 8.5 ignores the attribute of Shape that selects it.
    """
    if not (isinstance(node.op, Concat) and node.constants):
        return None
    axis, parts, ahead = node.op.axis, [], 0
    for x in node.inputs:
        if isinstance(x, Node):
            parts.append(pad(x, axis, ahead, 0))
        ahead = 0 if isinstance(x, Node) else ahead + x.shape[axis]
    joined = pad(node.on(*parts) if len(parts) > 1 else parts[0], axis, 0, ahead)
    pieces = [np.zeros(x.shape, FLOAT32) if isinstance(x, Node) else x.array for x in node.inputs]
    addend = Constant(np.concatenate(pieces, axis), node.constants[0].name)
    return binary("Add", joined, addend, node.name)


def _dilated_pool(node: Node, _: Private) -> Node | None:
    """TensorRT pools without dilation only. Only a MaxPool can have one."""
    if not isinstance(node.op, Pool) or max(node.op.each("dilation")) == 1:
        return None
    x = node.source
    for axis, window in enumerate(node.op.windows, 1):
        x = pad(x, axis, *window.pads, float("-inf"))
        starts = range(0, window.span, window.dilation)
        reach = node.shape[axis] * window.stride
        taps = [take(x, axis, range(at, at + reach, window.stride)) for at in starts]
        x = functools.reduce(lambda best, tap: binary("Max", best, tap, node.name), taps)
    return x
