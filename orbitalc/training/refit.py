"""Re-fits each layer that lost inputs, so that it reproduces what it gave before pruning.

Filters are correlated, so those that stay can stand in for much of those that went.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from orbitalc.analysis.groups import Dependencies
from orbitalc.equivalence import activations
from orbitalc.graph import Array, Constant, Graph, Node
from orbitalc.ops import BatchNorm, Conv, Linear
from orbitalc.training.constants import with_constants

# Equations for each layer, each one position in one trial.
_EQUATIONS = 4096
# The ridge pulls towards the present weights, and harder the fewer equations there are.
_RIDGE, _RIDGE_PER_UNKNOWN = 1e-4, 0.1


def refit(
    dependencies: Dependencies,
    keep: Array,
    pruned: Graph,
    trials: Array,
    random: np.random.Generator,
) -> Graph:
    """`pruned` is `prune(dependencies, keep)`. Each layer is fitted after those that feed it."""
    original = dependencies.graph
    uses = Counter(constant for node in pruned.nodes for constant in node.constants)
    layers = {
        old: place
        for place, (old, new) in enumerate(zip(original.nodes, pruned.nodes, strict=True))
        if isinstance(new.op, Conv | Linear)
        and new.inputs[1].shape[1:] != old.inputs[1].shape[1:]
        and all(constant.role == "weight" and uses[constant] == 1 for constant in new.constants)
    }
    if not layers:
        return pruned
    positions = {
        old: _positions(pruned.nodes[at], len(trials), random) for old, at in layers.items()
    }
    stays = keep[dependencies.filter_of]
    targets: dict[Node, list[Array]] = {old: [] for old in layers}
    for trial, values in enumerate(activations(original, list(layers), trials)):
        for old in layers:
            kept = values[old][np.ix_(*(stays[labels] for labels in dependencies.trace[old]))]
            kept = np.moveaxis(kept, _filter_axis(old), -1)
            targets[old].append(kept.reshape(-1, kept.shape[-1])[positions[old][trial]])
    for old, place in layers.items():
        layer = pruned.nodes[place]
        sources = zip(_values(pruned, layer.source, trials), positions[old], strict=True)
        inputs = np.concatenate([_patches(layer, source, chosen) for source, chosen in sources])
        outputs = np.concatenate(targets[old])
        if np.isfinite(inputs).all() and np.isfinite(outputs).all():
            pruned = with_constants(pruned, _fitted(pruned, layer, inputs, outputs))
    return pruned


def _values(graph: Graph, node: Node, trials: Array) -> Iterator[Array]:
    return (values[node] for values in activations(graph, [node], trials))


def _filter_axis(layer: Node) -> int:
    return 0 if isinstance(layer.op, Conv) else -1


def _positions(layer: Node, trials: int, random: np.random.Generator) -> list[Array]:
    count = layer.size // layer.shape[_filter_axis(layer)]
    return [random.permutation(count)[: math.ceil(_EQUATIONS / trials)] for _ in range(trials)]


def _patches(layer: Node, source: Array, positions: Array) -> Array:
    """What the layer reads at each of these output positions, in the order of its weights."""
    if not isinstance(layer.op, Conv):
        return source.reshape(-1, source.shape[-1])[positions]
    rows, time = layer.op.windows
    padded = np.pad(source, ((0, 0), rows.pads, time.pads))
    windows = sliding_window_view(padded, (rows.span, time.span), axis=(1, 2))
    row, sample = np.divmod(positions, layer.shape[2])
    read = windows[:, row * rows.stride, sample * time.stride, :: rows.dilation, :: time.dilation]
    return read.swapaxes(0, 1).reshape(len(positions), -1)


def _fitted(graph: Graph, layer: Node, inputs: Array, outputs: Array) -> dict[Constant, Constant]:
    weight, *bias = layer.constants
    groups = layer.op.groups if isinstance(layer.op, Conv) else 1
    present = weight.array.astype(float).reshape(groups, len(weight.array) // groups, -1)
    x = inputs.astype(float).reshape(len(inputs), groups, -1).swapaxes(0, 1)
    wanted = (outputs - bias[0].array if bias else outputs).reshape(len(outputs), groups, -1)
    missing = wanted.swapaxes(0, 1) - x @ present.swapaxes(1, 2)

    # An offset goes into the bias, or else into the mean that a BatchNorm takes off next.
    follower = graph.users[layer][0] if graph.is_private(layer) else None
    holder, sign = (bias[0], 1) if bias else (None, -1)
    if not bias and follower and isinstance(follower.op, BatchNorm) and _filter_axis(layer) == 0:
        holder = follower.constants[2]
    change = _ridge(x - x.mean(1, keepdims=True) if holder else x, missing)
    new = {weight: weight.holding((present + change.swapaxes(1, 2)).reshape(weight.shape))}
    if holder:
        new[holder] = holder.holding(holder.array + sign * (missing - x @ change).mean(1).ravel())
    return new


def _ridge(x: Array, y: Array) -> Array:
    """For each group, the small matrix c with x c close to y."""
    equations, unknowns = x.shape[1:]
    scales = np.sqrt(np.square(x).mean(1, keepdims=True))
    # An input that hardly varies in these trials must not get a huge weight.
    scales += 1e-3 * scales.max(2, keepdims=True) + np.finfo(float).tiny
    x, strength = x / scales, _RIDGE * equations + _RIDGE_PER_UNKNOWN * unknowns
    across = x.swapaxes(1, 2)
    if unknowns <= equations:
        solution = np.linalg.solve(across @ x + strength * np.eye(unknowns), across @ y)
    else:
        solution = across @ np.linalg.solve(x @ across + strength * np.eye(equations), y)
    change: Array = solution / scales.swapaxes(1, 2)
    return change
