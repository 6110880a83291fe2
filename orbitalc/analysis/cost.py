"""The size of a graph, counted as papers count it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from orbitalc.graph import Constant, Graph


@dataclass(frozen=True)
class Cost:
    """Learned parameters, without running statistics, and multiply-adds for one trial."""

    parameters: int
    macs: int


def count_parameters(constants: Iterable[Constant]) -> int:
    return sum(constant.array.size for constant in constants if constant.role == "weight")


def cost_of(graph: Graph) -> Cost:
    return Cost(count_parameters(graph.constants), sum(node.op.macs(node) for node in graph.nodes))
