"""Finds the cheapest equal form of each run of convolutions with nothing nonlinear between.

The search tries every order of the identities in `conv_algebra`, because a step that costs more can
lead to one that saves more. It also carries a run into the branches of a sum or a concatenation.
Biases stay out of the algebra: together they are the run's response to a zero input.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orbitalc.analysis.conv_algebra import Edge, Layer, commute, layer_cost, merge
from orbitalc.equivalence import graph_model
from orbitalc.graph import Array, Constant, Graph, Node, Value, ancestors
from orbitalc.ops import Binary, Concat, Conv, MatMul, placeholder
from orbitalc.ops.indexing import pad, take
from orbitalc.ops.layout import rearrange, reshape

_SEARCH_STEPS = 200
_LEAST_SAVING = 0.02


def reorder_convolutions(graph: Graph) -> Graph:
    options = [graph, *({_unshared(graph)} - {graph})]
    best = min(map(_reordered, options), key=lambda option: _cost(option.nodes))
    return best if _cost(best.nodes) < _cost(graph.nodes) else graph


def _cost(nodes: Sequence[Node]) -> int:
    def one(node: Node) -> int:
        if isinstance(node.op, Conv):
            return layer_cost(node.shape, node.inputs[1].shape)
        return node.op.macs(node) + node.size * isinstance(node.op, Binary)

    return sum(map(one, nodes))


def _feeds_only_convolutions(graph: Graph, node: Node) -> bool:
    users = graph.users[node]
    return node not in graph.outputs and all(isinstance(x.op, Conv) for x in (node, *users))


def _unshared(graph: Graph) -> Graph:
    """Gives each branch its own copy of a convolution that they share."""

    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        x = inputs[0]
        if not graph.is_private(old.source) and _feeds_only_convolutions(graph, old.source):
            assert isinstance(x, Node)
            return old.on(replace(x), *inputs[1:])
        return old.on(*inputs)

    return graph.map(build)


def _reordered(graph: Graph) -> Graph:
    shared = {graph.input}

    def build(old: Node, inputs: tuple[Value, ...]) -> Node:
        node = old.on(*inputs)
        continues = graph.is_private(old) and _feeds_only_convolutions(graph, old)
        if isinstance(node.op, Conv) and not continues:
            node = _cheapest(node, shared)
        if not graph.is_private(old):
            shared.add(node)
        return node

    return graph.map(build)


def _cheapest(last: Node, shared: set[Node], depth: int = 2) -> Node:
    """The cheapest form of the run that ends at `last`. Nodes in `shared` stay as they are."""
    run = [last]
    while isinstance(run[0].source.op, Conv) and run[0].source not in shared:
        run.insert(0, run[0].source)
    options = [_searched(run)]
    join = run[0].source
    if depth and join not in shared and (branches := _into_branches(run, join)):
        op, parts, rest = branches
        result, *others = (_cheapest(part, shared, depth - 1) for part in parts)
        if isinstance(op, Concat):
            result = op(result, *others, name=join.name)
        else:
            for other in others:
                result = op(result, other, name=join.name)
        options.append(_searched(_applied(rest, result)) if rest else result)
    return min(options, key=lambda option: _cost(ancestors([option], shared)))


def _applied(run: Sequence[Node], x: Node, biased: bool = True) -> list[Node]:
    nodes = []
    for layer in run:
        x = layer.on(x, *layer.constants[: 1 + biased])
        nodes.append(x)
    return nodes


def _into_branches(
    run: list[Node], join: Node
) -> tuple[Concat | Binary, list[Node], list[Node]] | None:
    """How to join the branches, each branch with its part of the run, and the rest of the run."""
    branches = join.sources
    if join.constants or not any(isinstance(branch.op, Conv) for branch in branches):
        return None
    if join.op == Binary("Add") and branches[0].shape == branches[1].shape:
        ends = [_applied(run, branch, biased=not at)[-1] for at, branch in enumerate(branches)]
        return Binary("Add"), ends, []
    if join.op != Concat(0):
        return None
    conv, (weight, *bias) = run[0], run[0].constants
    assert isinstance(conv.op, Conv)
    bounds = np.cumsum([branch.shape[0] for branch in branches])[:-1]
    if conv.op.groups == 1:
        pieces = map(weight.holding, np.split(weight.array, bounds, axis=1))
        pairs = enumerate(zip(branches, pieces, strict=True))
        return Binary("Add"), [conv.on(x, w, *bias[: not at]) for at, (x, w) in pairs], run[1:]
    depth, made = weight.shape[1], weight.shape[0] // conv.op.groups
    if (bounds % depth).any():
        return None
    split = [map(c.holding, np.split(c.array, bounds // depth * made)) for c in conv.constants]
    ends = [
        replace(conv.op, groups=x.shape[0] // depth)(x, *constants, name=conv.name)
        for x, constants in zip(branches, zip(*split, strict=True), strict=True)
    ]
    return Concat(0), ends, run[1:]


def _searched(run: list[Node]) -> Node:
    def total(layers: Sequence[Layer]) -> int:
        return sum(layer.cost for layer in layers)

    start = [
        Layer(node.name, node.op, node.constants[0].array.astype(float), node.source.shape)
        for node in run
        if isinstance(node.op, Conv)
    ]
    best, queue, limit = start, [start], 2 * total(start)
    for _ in range(_SEARCH_STEPS):
        if not queue:
            break
        layers = queue.pop(min(range(len(queue)), key=lambda at: total(queue[at])))
        best = min(best, layers, key=total)
        for at in range(len(layers) - 1):
            merged = merge(layers[at], layers[at + 1], limit)
            for new in (commute(layers[at], layers[at + 1], limit), merged and [merged]):
                if new:
                    queue.append([*layers[:at], *new, *layers[at + 2 :]])
    worthwhile = total(best) <= total(start) * (1 - _LEAST_SAVING)
    return _built(run[0].source, best, _zero_response(run)) if worthwhile else run[-1]


def _zero_response(run: list[Node]) -> Array:
    x = placeholder(*run[0].source.shape)
    model = graph_model(Graph.between(x, _applied(run, x)[-1]))
    return model(np.zeros((1, *x.shape), np.float32))[0][0].astype(float)


def _built(x: Node, layers: list[Layer], response: Array) -> Node:
    for layer in layers[:-1]:
        x = _layer_nodes(x, layer, np.zeros(layer.shape))
    return _layer_nodes(x, layers[-1], response)


def _layer_nodes(x: Node, layer: Layer, offset: Array) -> Node:
    """The layer plus `offset`, which is a bias where it is even, and joins the edge terms."""
    if layer.interleave > 1:
        blocks = reshape(x, (layer.interleave, x.shape[0] // layer.interleave, *x.shape[1:]))
        x = reshape(rearrange(blocks, [1, 0, 2, 3]), x.shape)
    bias = offset[:, offset.shape[1] // 2, offset.shape[2] // 2]
    uneven = offset - bias[:, None, None]
    uneven[np.abs(uneven) <= 1e-6 * np.abs(offset).max((1, 2), keepdims=True)] = 0
    constants = [_constant(layer.weight, f"{layer.name}.weight")]
    constants += [_constant(bias, f"{layer.name}.bias")] if bias.any() else []
    result = layer.op(x, *constants, name=layer.name)
    for edge in layer.edges:
        term, stop = _edge_term(x, layer, edge), edge.first_output + edge.weight.shape[3]
        if (share := uneven[..., edge.first_output : stop]).any():
            term = Binary("Add")(term, _constant(share, f"{layer.name}.edge_bias"))
            share[:] = 0
        result = Binary("Add")(result, pad(term, 2, edge.first_output, result.shape[2] - stop))
    if uneven.any():
        result = Binary("Add")(result, _constant(uneven, f"{layer.name}.offset"))
    return result


def _edge_term(x: Node, layer: Layer, edge: Edge) -> Node:
    filters, depth, inputs, outputs = edge.weight.shape
    groups, rows = layer.op.groups, x.shape[1]
    window = take(x, 2, range(edge.first_input, edge.first_input + inputs))
    window = rearrange(reshape(window, (groups, depth, rows, inputs)), [0, 2, 1, 3])
    blocks = edge.weight.reshape(groups, -1, depth * inputs, outputs)
    matrix = blocks.swapaxes(1, 2).reshape(groups, depth * inputs, -1)
    product = MatMul()(
        reshape(window, (groups, rows, depth * inputs)),
        _constant(matrix, f"{layer.name}.edge"),
        name=f"{layer.name}.edge_term",
    )
    product = rearrange(reshape(product, (groups, rows, filters // groups, outputs)), [0, 2, 1, 3])
    return reshape(product, (filters, rows, outputs))


def _constant(values: Array, name: str) -> Constant:
    return Constant(np.array(values, np.float32, order="C"), name)
