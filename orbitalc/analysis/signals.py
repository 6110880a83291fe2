"""Made-up trials, for checking and measuring a model that comes without data."""

from __future__ import annotations

import numpy as np

from orbitalc.graph import Array, Graph


def probe_trials(graph: Graph, count: int, seed: int = 0) -> Array:
    """Signed noise in the graph's input shape."""
    shape = (count, *graph.input.shape)
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)
