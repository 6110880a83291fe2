"""Separates a graph's code from its weights, so that graphs of one structure share a build."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orbitalc.graph import Array, Graph
from orbitalc.loops.lowering import as_number
from orbitalc.loops.nest import Program


def structure_of(graph: Graph) -> bytes:
    """Everything about a graph that its code depends on."""
    values = (*graph.inputs, *graph.constants, *graph.nodes)
    number = {value: at for at, value in enumerate(values)}
    facts = (
        [node.shape for node in graph.inputs],
        [(constant.shape, as_number(constant)) for constant in graph.constants],
        [(node.op, [number[x] for x in node.inputs]) for node in graph.nodes],
        [number[node] for node in graph.outputs],
    )
    return repr(facts).encode()


class Tables:
    """Makes a program's constant buffers from any values of `Graph.constants`."""

    def __init__(self, program: Program, graph: Graph) -> None:
        place = {constant: at for at, constant in enumerate(graph.constants)}
        self._recipes = [
            (derivation.function, [place[constant] for constant in derivation.constants])
            for derivation in program.derivations.values()
        ]

    def __call__(self, arrays: Sequence[Array]) -> Array:
        """The buffers, one after another."""
        tables = [make(*(arrays[at] for at in places)) for make, places in self._recipes]
        return np.concatenate([np.zeros(0), *tables], axis=None, dtype=np.float32)
