"""Estimates with 95% intervals, and the Wilcoxon signed-rank test."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

from orbitalc.graph import Array
from orbitalc.robustness.intervals import proportion_interval
from orbitalc.studies.results import Estimate

SIGNIFICANCE = 0.05
# With fewer, even a difference that every subject shows is not significant.
FEWEST_SUBJECTS = math.ceil(math.log2(2 / SIGNIFICANCE))
_RESAMPLES = 10_000
_NORMAL_QUANTILE = NormalDist().inv_cdf(0.975)
# Means of counts that are equal must stay equal, whatever the order of their sums.
_DECIMALS = 12

METHODS = (
    "Seeds are averaged within each subject. p is from an exact two-sided Wilcoxon signed-rank "
    "test of the subjects' paired differences: zeros are dropped, ties share their mean rank, and "
    "nothing is corrected for the number of comparisons. Intervals are 95% percentile bootstraps "
    f"of the mean, from {_RESAMPLES:,} resamples of the subjects."
)


def _estimate(value: float, low: float, high: float) -> Estimate:
    value, low, high = (round(float(number), _DECIMALS) + 0.0 for number in (value, low, high))
    return {"value": value, "low": low, "high": high}


def proportion(outcomes: Sequence[bool]) -> Estimate:
    return _estimate(
        sum(outcomes) / len(outcomes), *proportion_interval(sum(outcomes), len(outcomes))
    )


def paired_change(before: Sequence[bool], after: Sequence[bool]) -> Estimate:
    """Agresti and Min's interval, which adds half a trial to each of the four kinds of pair."""
    changes = np.array(after, int) - np.array(before, int)
    gained, lost = np.sum(changes > 0) + 0.5, np.sum(changes < 0) + 0.5
    total = len(changes) + 2
    centre = (gained - lost) / total
    reach = _NORMAL_QUANTILE * math.sqrt(gained + lost - (gained - lost) ** 2 / total) / total
    return _estimate(changes.mean(), max(centre - reach, -1), min(centre + reach, 1))


def bootstrap_mean(values: Sequence[float] | Array) -> Estimate:
    sample = np.asarray(values, float)
    means = sample[_resamples(len(sample))].mean(1)
    return _estimate(sample.mean(), *np.percentile(means, [2.5, 97.5]))


@cache
def _resamples(count: int) -> Array:
    return np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))


def paired_differences(first: Sequence[float], second: Sequence[float]) -> Array:
    return np.round(np.subtract(first, second), _DECIMALS)


def wilcoxon(differences: Array) -> float:
    """The two-sided p over all assignments of signs.

    With ties, SciPy turns to an approximation or to enumeration, depending on its version.
    """
    differences = differences[differences != 0]
    sizes = np.abs(differences)
    ordered = np.sort(sizes)
    # Twice the mean rank of each tie is a whole number.
    ranks = np.searchsorted(ordered, sizes) + np.searchsorted(ordered, sizes, "right") + 1
    chances = np.zeros(ranks.sum() + 1)
    chances[0] = 1
    for rank in ranks:
        chances = (chances + np.roll(chances, rank)) / 2
    smaller = min(ranks[differences > 0].sum(), ranks[differences < 0].sum())
    return min(2 * float(chances[: smaller + 1].sum()), 1.0)
