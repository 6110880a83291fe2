"""Lets a long filter that stays take over the band of one that was removed.

Gradient steps on single taps never get there: the loudest band owns their gradient, and a faint
share of another band adds next to no power. One step along a whole removed kernel does.
"""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from orbitalc.analysis.groups import Dependencies
from orbitalc.equivalence import activations
from orbitalc.graph import Array, Constant, Graph
from orbitalc.ops import Conv
from orbitalc.training.layers import Handling, Loan

# With fewer taps for each filter, the kernels span too much to point anywhere in particular.
_TAPS_PER_FILTER = 4
_TRIALS = 32
# The length of a step along all kernels together, at a learning rate of 1.
_PACE = 8.0
# Of their usual pace, since single taps mostly learn noise.
_PACE_OF_TAPS = 0.3


def with_loans(
    handling: dict[Constant, Handling],
    dependencies: Dependencies,
    keep: Array,
    pruned: Graph,
    trials: Array,
) -> dict[Constant, Handling]:
    """Adds a loan to each weight of `pruned` that lost long filters, and none of their inputs."""
    uses = Counter(constant for node in pruned.nodes for constant in node.constants)
    handling = dict(handling)
    for old, new in zip(dependencies.graph.nodes, pruned.nodes, strict=True):
        if not isinstance(old.op, Conv) or old.op.groups > 1:
            continue
        kernels, weight = old.constants[0].array, new.constants[0]
        thinned = len(kernels) > weight.shape[0] and kernels.shape[1:] == weight.shape[1:]
        long = max(kernels.shape[2:]) >= _TAPS_PER_FILTER * len(kernels)
        if not (thinned and long and weight in handling and uses[weight] == 1):
            continue
        outputs = activations(dependencies.graph, [old], trials[:_TRIALS])
        spreads = np.sqrt(np.mean([values[old].var((1, 2), float) for values in outputs], 0))
        # Each kernel is lent at the loudness of the filter that takes it.
        lent = kernels.reshape(len(kernels), -1) / np.where(spreads > 0, spreads, np.inf)[:, None]
        sizes = spreads[keep[dependencies.made_by(old)]]
        loan = Loan(lent, sizes * _PACE / math.sqrt(len(kernels)))
        handling[weight] = Handling(handling[weight].pace * _PACE_OF_TAPS, loan=loan)
    return handling
