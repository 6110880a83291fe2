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


_FREE = Cost(0, 0)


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
    old, new = _costly_layers(before), _costly_layers(after)
    layers: list[LayerCost] = []
    for name in old | new:
        (operator, was), (later, now) = (side.get(name, ("", _FREE)) for side in (old, new))
        layers.append(
            {
                "name": name,
                "operator": operator or later,
                "parameters_before": was.parameters,
                "parameters_after": now.parameters,
                "macs_before": was.macs,
                "macs_after": now.macs,
            }
        )
    return layers


def _costly_layers(graph: Graph) -> dict[str, tuple[str, Cost]]:
    costs = {x: Cost(count_parameters(x.constants), x.op.macs(x)) for x in graph.nodes}
    return {graph.names[x]: (x.op.title, cost) for x, cost in costs.items() if cost != _FREE}
