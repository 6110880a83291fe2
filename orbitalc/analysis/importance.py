"""How much each filter matters to the model's output.

Wherever filters are summed into the next layer, each supplies a share of that sum's energy: its
mean square activation times its squared weights. A filter's importance is those shares, weighted by
the importance of what they feed. Shares are ratios of quantities that a rescaling leaves alone,
so filter norms and BatchNorm gains, which training leaves arbitrary, have no say.
"""

from __future__ import annotations

import numpy as np

from orbitalc.analysis.groups import Dependencies
from orbitalc.equivalence import activations
from orbitalc.graph import Array, Node


def importance(dependencies: Dependencies, trials: Array) -> Array:
    """A score for each filter number."""
    trace, filter_of = dependencies.trace, dependencies.filter_of
    mixings = [m for m in trace.mixings if trace[m.source][m.axis].any()]
    places = [(m.source, m.axis) for m in mixings] + [m.partner for m in mixings if m.partner]
    power = _mean_squares(dependencies, places, trials)
    scores = np.zeros(len(filter_of))
    for mixing in reversed(mixings):
        energy = mixing.weights * power[mixing.source, mixing.axis]
        if mixing.partner:
            energy = energy * power[mixing.partner]
        shares = energy / np.maximum(energy.sum(1, keepdims=True), np.finfo(float).tiny)
        fed = filter_of[mixing.into]
        worth = np.where(dependencies.frozen[fed], 1.0, scores[fed]) / np.bincount(fed)[fed]
        parts = dependencies.parts[trace[mixing.source][mixing.axis]]
        np.add.at(scores, parts, (worth @ shares)[:, None])
    return scores


def _mean_squares(
    dependencies: Dependencies, places: list[tuple[Node, int]], trials: Array
) -> dict[tuple[Node, int], Array]:
    totals = {(node, axis): np.zeros(node.shape[axis]) for node, axis in places}
    if not places:
        return totals
    for values in activations(dependencies.graph, [node for node, _ in places], trials):
        for (node, axis), total in totals.items():
            squares = np.nan_to_num(np.square(np.moveaxis(values[node], axis, 0), dtype=float))
            total += squares.reshape(len(total), -1).mean(1) / len(trials)
    return totals
