"""Puts new values into a graph without touching its layers."""

from __future__ import annotations

from collections.abc import Mapping

from orbitalc.graph import Constant, Graph, Value


def with_constants(graph: Graph, new: Mapping[Constant, Constant]) -> Graph:
    def swapped(value: Value) -> Value:
        return new.get(value, value) if isinstance(value, Constant) else value

    return graph.map(lambda node, inputs: node.on(*map(swapped, inputs)))
