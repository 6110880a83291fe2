"""Which nodes run in FP16, the power of two that each FP16 tensor carries, and the graph for it.

A tensor with exponent e holds its true value times 2^e. Weights take the factor up and give it
back, so it costs nothing between layers. Where there is no weight, an FP32 Mul does it.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orbitalc.analysis.homogeneity import weight_power
from orbitalc.graph import FLOAT32, Array, Graph, Node
from orbitalc.ops import Cast
from orbitalc.ops.arithmetic import binary

FLOAT16 = np.dtype(np.float16)


@dataclass(frozen=True)
class Plan:
    """`exponents` covers the `half` nodes, and the FP16 copies of the other nodes they read."""

    graph: Graph
    half: frozenset[Node]
    exponents: Mapping[Node, int]

    @property
    def macs(self) -> int:
        """The multiply-adds in FP16."""
        return sum(node.op.macs(node) for node in self.half)

    def constants(self, node: Node) -> list[Array]:
        """A node's constants with the exponents in them, before rounding."""
        exponents = [self._written(node)] * len(node.constants)
        if power := weight_power(node):
            exponents[0] = power * (self._written(node) - self._read(node, node.source))
        pairs = zip(node.constants, exponents, strict=True)
        return [constant.array.astype(float) * 2.0**exponent for constant, exponent in pairs]

    def _written(self, node: Node) -> int:
        """The exponent of a node's result. An FP32 weight can apply one for the nodes after it."""
        only_for_half = node not in self.graph.outputs and self.half >= {*self.graph.users[node]}
        scaled = node in self.half or (only_for_half and weight_power(node))
        return self.exponents[node] if scaled else 0

    def _read(self, node: Node, source: Node) -> int:
        """The exponent with which a node reads a source. An FP32 weight can undo one."""
        scaled = node in self.half or (source in self.half and weight_power(node))
        return self.exponents[source] if scaled else 0

    def converted(self, outputs: Sequence[Node]) -> Graph:
        """The graph in mixed precision, ending in these nodes of the original as float32."""
        built = {self.graph.input: self.graph.input}

        @functools.cache
        def fetch(node: Node, dtype: np.dtype[Any], exponent: int) -> Node:
            value, name = built[node], f"{node.name}.{dtype}"
            if value.dtype == FLOAT16 != dtype:
                value = Cast(dtype)(value, name=name)
            value = _scaled(value, exponent - self._written(node))
            return value if value.dtype == dtype else Cast(dtype)(value, name=name)

        for node in self.graph.nodes:
            dtype = FLOAT16 if node in self.half else FLOAT32
            arrays = (np.asarray(array, dtype) for array in self.constants(node))
            inputs = [
                fetch(x, dtype, self._read(node, x))
                if isinstance(x, Node)
                else replace(x, array=next(arrays))
                for x in node.inputs
            ]
            built[node] = node.on(*inputs)
        return replace(self.graph, outputs=tuple(fetch(node, FLOAT32, 0) for node in outputs))


def _scaled(x: Node, exponent: int) -> Node:
    return binary("Mul", x, 2.0**exponent, f"{x.name}.scaled") if exponent else x
