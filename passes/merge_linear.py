"""Merges two linear layers where one is cheaper: V (W x + b) + c = (V W) x + (V b + c)."""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Constant, Graph, Node, Private
from orbitalc.ops import Linear


def merge_linear(graph: Graph) -> Graph:
    return graph.rewrite([_merge])


def _merge(second: Node, private: Private) -> Node | None:
    first = second.source
    if not (isinstance(second.op, Linear) and isinstance(first.op, Linear) and private(first)):
        return None
    (inner, *inner_bias), (outer, *outer_bias) = (
        [constant.array.astype(float) for constant in layer.constants] for layer in (first, second)
    )
    if len(outer) * inner.shape[1] >= inner.size + outer.size:
        return None
    bias = sum([outer @ b for b in inner_bias] + outer_bias, np.zeros(len(outer)))
    weight = second.constants[0].holding(outer @ inner)
    return second.on(first.source, weight, Constant(bias.astype(np.float32), f"{weight.name}.bias"))
