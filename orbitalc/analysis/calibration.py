"""The range that each quantized tensor gets, from trials of which some may hold artefacts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitalc.analysis.signals import spread_sample
from orbitalc.equivalence import activations
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph, Node

_MOST_TRIALS = 128
# A trial that peaks this many times higher than the median one holds an artefact.
_ARTEFACT = 3.0


@dataclass(frozen=True, eq=False)
class Peaks:
    """A tensor's largest magnitudes, with a row for each trial and a column for each filter.

    Only medians over trials are trusted, so up to half of the trials may hold artefacts.
    """

    values: Array

    @property
    def by_filter(self) -> Array:
        return np.median(self.values, 0)

    def reach(self, divisors: Array) -> float:
        """The largest magnitude to represent, once each filter is divided."""
        by_trial = (self.values / divisors).max(1)
        if not (by_trial := by_trial[by_trial > 0]).size:
            return 1.0
        return float(by_trial[by_trial <= _ARTEFACT * np.median(by_trial)].max())


def measure_peaks(graph: Graph, nodes: Sequence[Node], trials: Array) -> dict[Node, Peaks]:
    rows: dict[Node, list[Array]] = {node: [] for node in nodes}
    for values in activations(graph, nodes, spread_sample(trials, _MOST_TRIALS)):
        for node, value in values.items():
            peaks = np.abs(value).reshape(len(value), -1).max(1)
            if np.isfinite(peaks).all():
                rows[node].append(peaks)
    if broken := [node.name for node in nodes if not rows[node]]:
        raise InputError(f"{broken[0]!r} is NaN or infinite on every trial; check their scale")
    return {node: Peaks(np.array(peaks, float)) for node, peaks in rows.items()}
