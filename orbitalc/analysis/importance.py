"""How much each filter adds to the model's output.

Wherever filters are summed into the next layer, each supplies a share of that sum's energy: its
mean square activation times its squared weights. A filter's worth is those shares, weighted by
the worth of what they feed. Shares are ratios of quantities that a rescaling leaves alone,
so filter norms and BatchNorm gains, which training leaves arbitrary, have no say.

Two filters on one rhythm are both worth much, and the next layer misses either. Once that layer is
fitted again, though, one can stand in for the other, so such a model's filters are ranked jointly.
"""

from __future__ import annotations

import numpy as np

from orbitalc.analysis.elimination import elimination_order
from orbitalc.analysis.groups import Dependencies
from orbitalc.equivalence import activations
from orbitalc.graph import Array, Node

# Of the correlations, so that a few trials cannot make a filter look wholly predictable.
_SHRINKAGE = 0.02

Place = tuple[Node, int]


def importance(dependencies: Dependencies, trials: Array) -> Array:
    """Each filter number's worth to the model as it stands. Scores compare only within a group."""
    return _worth(dependencies, trials)[0]


def joint_importance(dependencies: Dependencies, trials: Array, answers: Array) -> Array:
    """The same for a model that will be fitted again. `answers` has a row for each trial.

    Where the mean activations of a group explain the answers, as band powers do, it keeps those
    that explain them best together. Otherwise a filter counts for what better ones cannot predict.
    """
    totals, places = _worth(dependencies, trials)
    for group in dependencies.groups:
        own = [
            (some, np.flatnonzero(np.isin(some.filters, group.filters).any(1))) for some in places
        ]
        if not (own := [(some, chosen) for some, chosen in own if len(chosen)]):
            continue
        levels = np.hstack([np.array(some.levels)[:, chosen] for some, chosen in own])
        owners = np.vstack([some.filters[chosen] for some, chosen in own])
        order = elimination_order(group.filters, owners, levels, answers)
        if order is None:
            totals[group.filters] = _ranked(group.filters, own, len(totals))
        else:
            totals[order] = np.arange(len(order))
    return totals


def _worth(dependencies: Dependencies, trials: Array) -> tuple[Array, list[_Signals]]:
    trace, filter_of = dependencies.trace, dependencies.filter_of
    mixings = [m for m in trace.mixings if trace[m.source][m.axis].any()]
    places = [(m.source, m.axis) for m in mixings] + [m.partner for m in mixings if m.partner]
    signals = _measured(dependencies, places, trials)
    totals = np.zeros(len(filter_of))
    for mixing in reversed(mixings):
        source = signals[mixing.source, mixing.axis]
        energy = mixing.weights * source.power
        if mixing.partner:
            energy = energy * signals[mixing.partner].power
        shares = energy / np.maximum(energy.sum(1, keepdims=True), np.finfo(float).tiny)
        fed = filter_of[mixing.into]
        # A layer's only filter always stays, and a reshape may hide what reads it.
        needed = dependencies.frozen[fed] | (len(fed) == 1 and not totals[fed].any())
        worth = np.where(needed, 1.0, totals[fed]) / np.bincount(fed)[fed]
        supplied = np.bincount(source.signal_at, worth @ shares)
        source.worth += supplied
        np.add.at(totals, source.filters, supplied[:, None])
    return totals, list(signals.values())


class _Signals:
    """What the filters give along one axis of a tensor. Positions with one label are one signal."""

    def __init__(self, labels: Array, parts: Array) -> None:
        distinct, self.signal_at, counts = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self.filters = parts[distinct]
        firsts = counts.cumsum() - counts
        self.positions = np.argsort(labels, kind="stable")[firsts[:, None] + range(counts.min())]
        self.power, self.worth = np.zeros(len(labels)), np.zeros(len(distinct))
        # The extra signal is a constant, which yields the count and the means.
        self.products = np.zeros((len(distinct) + 1, len(distinct) + 1))
        self.levels: list[Array] = []  # each trial's mean of each signal

    def observe(self, values: Array) -> None:
        """`values` is one trial's tensor, with this axis first."""
        values = np.nan_to_num(values.reshape(len(values), -1)).astype(float)
        self.power += np.square(values).mean(1)
        rows = values[self.positions].reshape(len(self.positions), -1)
        self.levels.append(rows.mean(1))
        rows = np.concatenate([rows, np.ones_like(rows[:1])])
        self.products += rows @ rows.T

    def correlations(self, chosen: Array) -> Array:
        moments = self.products / self.products[-1, -1]
        means = moments[-1, chosen]
        covariance = moments[np.ix_(chosen, chosen)] - np.outer(means, means)
        floor = 1e-9 * np.square(means) + np.finfo(float).tiny
        spread = np.sqrt(np.abs(covariance.diagonal()) + floor)
        correlations: Array = (1 - _SHRINKAGE) * covariance / spread / spread[:, None]
        np.fill_diagonal(correlations, 1)
        return correlations


def _measured(
    dependencies: Dependencies, places: list[Place], trials: Array
) -> dict[Place, _Signals]:
    signals = {
        (node, axis): _Signals(dependencies.trace[node][axis], dependencies.parts)
        for node, axis in places
    }
    if not places:
        return signals
    for values in activations(dependencies.graph, [node for node, _ in places], trials):
        for (node, axis), some in signals.items():
            some.observe(np.moveaxis(values[node], axis, 0))
    return signals


def _ranked(filters: Array, own: list[tuple[_Signals, Array]], filter_count: int) -> Array:
    """Each filter's worth, less what the better ones predict: a pivoted Cholesky factorization."""
    unexplained = [
        (some.filters[chosen], some.worth[chosen], some.correlations(chosen))
        for some, chosen in own
    ]
    scores, waiting = np.zeros(filter_count), filters
    while len(waiting):
        news = np.zeros(filter_count)
        for owners, worth, residual in unexplained:
            np.add.at(news, owners, (worth * residual.diagonal())[:, None])
        best = waiting[news[waiting].argmax()]
        scores[best], waiting = news[best], waiting[waiting != best]
        for owners, _, residual in unexplained:
            for signal in np.flatnonzero((owners == best).any(1)):
                residual -= np.outer(residual[signal], residual[signal] / residual[signal, signal])
    return scores[filters]
