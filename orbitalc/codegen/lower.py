"""Lowers a graph to fused loop nests."""

from __future__ import annotations

from collections.abc import Callable

from orbitalc.codegen.machine import Machine
from orbitalc.codegen.striped_conv import choose_plan, lower_striped
from orbitalc.graph import Graph, Node
from orbitalc.loops.lowering import Lowering
from orbitalc.loops.nest import Buffer, Program, walk
from orbitalc.loops.tensors import Formula, View
from orbitalc.ops import BatchNorm, Conv, Pool

# Longer chains of element-wise operators are cut, so that no kernel grows without bound.
_LARGEST_FORMULA = 120
# Spectra are larger than their kernels. Past this total, a model waits on main memory and takes too
# long to build, so it gets only the blocks that need the least room.
_SPECTRA_BYTES, _LEAST_GROWTH = 20 * 2**20, 1.5


def lower(graph: Graph, machine: Machine) -> Program:
    """For a CPU, where long convolutions have faster forms than their operator's own."""
    kernels = sum(
        node.constants[0].array.nbytes for node in graph.nodes if isinstance(node.op, Conv)
    )
    growth = max(_SPECTRA_BYTES / max(kernels, 1), _LEAST_GROWTH)

    def faster(node: Node, loops: Lowering) -> Formula | None:
        if not isinstance(node.op, Conv):
            return None
        plan = choose_plan(node, machine, _pooling(graph, node), growth)
        return lower_striped(node, plan, loops) if plan else None

    return lower_with(graph, Lowering(machine.lanes), faster)


def lower_with(
    graph: Graph,
    loops: Lowering,
    faster: Callable[[Node, Lowering], Formula | None] = lambda node, loops: None,
) -> Program:
    inputs = tuple(Buffer(node.size, "input") for node in graph.inputs)
    for node, buffer in zip(graph.inputs, inputs, strict=True):
        loops.tensors[node] = View.dense(buffer, node.shape)
    fused = _fused_nodes(graph)
    for node in graph.nodes:
        loops.label = graph.names[node]
        tensor = faster(node, loops) or node.op.lower(node, loops)
        loops.tensors[node] = tensor
        if node not in fused or (
            isinstance(tensor, Formula) and len(walk([tensor.expr])) > _LARGEST_FORMULA
        ):
            loops.view(node)
    outputs = tuple(Buffer(node.size, "output") for node in graph.outputs)
    for node, buffer in zip(graph.outputs, outputs, strict=True):
        loops.label = graph.names[node]
        loops.store_exactly(loops.tensor(node), View.dense(buffer, node.shape))
    return Program(inputs, outputs, tuple(loops.stages), loops.derivations)


def _fused_nodes(graph: Graph) -> set[Node]:
    """Nodes that can stay formulas without being computed twice.

    They have one reader, or element-wise readers that meet again, as in `x * sigmoid(x)`.
    """
    fused: set[Node] = set()
    ends: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        users, ends[node] = graph.users[node], node
        if len(users) + graph.outputs.count(node) == 1:
            fused.add(node)
        elementwise = all(user.op.pointwise and user.shape == node.shape for user in users)
        if elementwise and node not in graph.outputs and len({ends[user] for user in users}) == 1:
            fused.add(node)
            ends[node] = ends[users[0]]
    return fused


def _pooling(graph: Graph, node: Node) -> int:
    """The run of samples that a pooling layer will fold after this node's activation."""
    while (users := graph.users[node]) and users[-1].shape == node.shape:
        if not (users[-1].op.pointwise or isinstance(users[-1].op, BatchNorm)):
            break
        node = users[-1]
    return users[0].op.run if len(users) == 1 and isinstance(users[0].op, Pool) else 1
