"""A loop over graphs, such as an attack. It is described once, and any engine can run it."""

from __future__ import annotations

from dataclasses import dataclass

from orbitalc.graph import Graph

# A trial leaves the loop once the value of this name is positive.
DONE = "done"


@dataclass(frozen=True)
class Routine:
    """For each trial, `start` runs once and then `body` runs `repeats` times.

    Graphs pass values by name: an output replaces the value that inputs of its name will read.
    Only sizes must agree, not shapes.
    """

    start: tuple[Graph, ...]
    body: tuple[Graph, ...] = ()
    repeats: int = 0

    @property
    def graphs(self) -> tuple[Graph, ...]:
        return (*self.start, *self.body)

    @property
    def sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for graph in self.graphs:
            names = (*input_names(graph), *output_names(graph))
            for name, node in zip(names, (*graph.inputs, *graph.outputs), strict=True):
                if sizes.setdefault(name, node.size) != node.size:
                    raise RuntimeError(f"{name} has the sizes {sizes[name]} and {node.size}")
        return sizes

    @property
    def needs(self) -> set[str]:
        """The values that are read before any graph has written them."""
        needed: set[str] = set()
        for graph in reversed(self.graphs):
            needed = needed.difference(output_names(graph)).union(input_names(graph))
        return needed


def input_names(graph: Graph) -> list[str]:
    return [graph.input_port.name, *(node.name for node in graph.side_inputs)]


def output_names(graph: Graph) -> list[str]:
    return [port.name for port in graph.output_ports]
