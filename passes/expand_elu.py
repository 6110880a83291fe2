"""Spells ELU as max(x, exp(min(x, 0)) - 1), which ONNX Runtime runs twice as fast as its own Elu.

Its Elu computes the same formula, but with no vector code.
"""

from __future__ import annotations

import math

from orbitalc.graph import Graph, Node, Private
from orbitalc.ops import Unary
from orbitalc.ops.arithmetic import binary

_SMALLEST = 2048  # on fewer values, three more nodes cost more than they save


def expand_elu(graph: Graph) -> Graph:
    return graph.rewrite([_expand])


def _expand(node: Node, private: Private) -> Node | None:
    if node.op != Unary("Elu", (1.0,)) or node.size < _SMALLEST:
        return None
    negative = Unary("Clip", (-math.inf, 0.0))(node.source)
    return binary("Max", node.source, binary("Sub", Unary("Exp")(negative), 1.0), node.name)
