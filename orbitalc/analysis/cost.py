"""The size of a graph, counted as papers count it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from orbitalc.graph import Constant, Graph


@dataclass(frozen=True)
class Cost:
    """Learned parameters, without running statistics, and multiply-adds for one trial."""

    parameters: int
    macs: int


class LayerCost(TypedDict):
    name: str
    operator: str
    parameters_before: int
    parameters_after: int
    macs_before: int
    macs_after: int


def count_parameters(constants: Iterable[Constant]) -> int:
    return sum(constant.array.size for constant in constants if constant.role == "weight")


def cost_of(graph: Graph) -> Cost:
    return Cost(count_parameters(graph.constants), sum(node.op.macs(node) for node in graph.nodes))


def layer_costs(before: Graph, after: Graph) -> list[LayerCost]:
    """The layers that cost anything, paired by name. One that a graph lacks costs 0 there."""
    old, new, nothing = _costly_layers(before), _costly_layers(after), ("", 0, 0)
    layers: list[LayerCost] = []
    for name, (operator, *_) in (old | new).items():
        was, now = old.get(name, nothing), new.get(name, nothing)
        layers.append(
            {
                "name": name,
                "operator": was[0] or operator,
                "parameters_before": was[1],
                "parameters_after": now[1],
                "macs_before": was[2],
                "macs_after": now[2],
            }
        )
    return layers


def _costly_layers(graph: Graph) -> dict[str, tuple[str, int, int]]:
    layers = {
        graph.names[node]: (node.op.title, count_parameters(node.constants), node.op.macs(node))
        for node in graph.nodes
    }
    return {name: layer for name, layer in layers.items() if any(layer[1:])}
