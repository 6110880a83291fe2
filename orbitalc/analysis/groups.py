"""Channel-dependency analysis: which filters can only be removed together."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.graph import Array, Graph, Node
from orbitalc.ops import Conv, Linear
from orbitalc.ops.filters import FilterTrace


@dataclass(frozen=True, eq=False)
class Group:
    """The filters of one layer, with those of every layer tied to it.

    Each of `filters` is one choice: a filter and all that must go with it, such as the depthwise
    filters that read it, or a whole attention head.
    """

    name: str
    filters: Array
    removable: Array
    layers: tuple[Node, ...]
    reason: str | None  # why some or all of the filters must stay

    @property
    def width(self) -> int:
        return len(self.filters)


@dataclass(frozen=True, eq=False)
class Dependencies:
    graph: Graph
    trace: FilterTrace
    filter_of: Array  # from label to filter; filter 0 stands for all that is never removed
    parts: Array  # from label to the two filters that it needs
    frozen: Array
    groups: tuple[Group, ...]

    def staying(self, keep: Array) -> Array:
        """For each label, whether it survives when the filters marked in `keep` do."""
        return keep[self.parts[:, 0]] & keep[self.parts[:, 1]]

    def made_by(self, layer: Node) -> Array:
        """The filter behind each output of a convolution or a linear layer."""
        return _made_by(self.trace, self.filter_of, layer)


def analyze(graph: Graph) -> Dependencies:
    trace = FilterTrace()
    trace.labels[graph.input] = trace.unlabelled(graph.input.shape)
    for node in graph.nodes:
        trace.labels[node] = node.op.trace(node, trace)
    for node in graph.outputs:
        trace.freeze(node, *trace[node], why="returns them as the model's output")
    filter_of, reasons = trace.filter_of(), trace.reasons()
    frozen = np.zeros(len(filter_of), bool)
    frozen[[0, *reasons]] = True

    def describe(layers: list[Node]) -> Group:
        ordered = np.concatenate([_made_by(trace, filter_of, layer) for layer in layers])
        filters = np.array(list(dict.fromkeys(ordered[ordered > 0])))
        reason = "it has a single filter" if len(filters) == 1 else None
        if stuck := [reasons[one] for one in filters if one in reasons]:
            node, why = stuck[0]
            reason = f"{node.op.title} {graph.names[node]!r} {why}"
        removable = ~frozen[filters] & (len(filters) > 1)
        return Group(graph.names[layers[0]], filters, removable, tuple(layers), reason)

    groups = tuple(map(describe, _tied_layers(graph, trace, filter_of)))
    return Dependencies(graph, trace, filter_of, trace.parts(), frozen, groups)


def _made_by(trace: FilterTrace, filter_of: Array, layer: Node) -> Array:
    return filter_of[trace[layer][0 if isinstance(layer.op, Conv) else -1]]


def _tied_layers(graph: Graph, trace: FilterTrace, filter_of: Array) -> list[list[Node]]:
    """The layers in sets that share no filter with each other, in graph order."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    sets: list[tuple[set[int], list[Node]]] = []
    for layer in (node for node in graph.nodes if isinstance(node.op, Conv | Linear)):
        filters, layers = set(_made_by(trace, filter_of, layer).tolist()) - {0}, [layer]
        for other in [other for other in sets if other[0] & filters]:
            sets.remove(other)
            filters, layers = filters | other[0], layers + other[1]
        if filters:
            sets.append((filters, sorted(layers, key=position.__getitem__)))
    return sorted((layers for _, layers in sets), key=lambda layers: position[layers[0]])
