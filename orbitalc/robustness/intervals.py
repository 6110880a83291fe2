"""How sure an accuracy is."""

from __future__ import annotations

import math
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def proportion_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays sound for few trials and near 0 or 1."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return centre - half if successes else 0.0, centre + half if successes < trials else 1.0
