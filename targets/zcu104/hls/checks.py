"""What the checks of a fixed-point network share, with and without a head."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from orbitalc.errors import CheckError
from orbitalc.graph import Array
from orbitalc.targets.zcu104.hls.network import Network

# Made-up trials suit a network if they peak between these shares of its input's range.
_QUIETEST, _LOUDEST, _MOST_HALVINGS = 1 / 64, 3 / 4, 8


def scaled_into_range(network: Network, noise: Array) -> Array:
    given = network.input.format
    share = float(np.abs(noise).max()) / (given.top * given.unit)
    if not _QUIETEST < share < _LOUDEST:
        noise = noise * np.float32(_LOUDEST / 2 / share)
    for _ in range(_MOST_HALVINGS):
        if not network(noise)[1].any():
            break
        noise = noise / 2
    return noise


def unsaturated(flags: Array) -> Array:
    """The numbers of the trials that have no flag."""
    if (rows := np.flatnonzero(flags.sum(1) == 0)).size:
        return rows
    raise CheckError(
        "every trial saturates the fixed-point formats; compile with --data that has their scale"
    )


def require_same(simulated: ArrayLike, calculated: ArrayLike) -> None:
    if not np.array_equal(simulated, calculated):
        raise CheckError("the C simulation does not compute what the integer model does")


def saturation_note(network: Network, flags: Array) -> str:
    if not flags.any():
        return "No trial saturated."
    worst = network.watched[int(flags.sum(0).argmax())].name
    return (
        f"{flags.any(1).sum()} of {len(flags)} trials saturated, most of them in {worst}. The chip "
        "flags those, and the error above leaves them out."
    )
