"""The widths that a model can physically have."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orbitalc.analysis.groups import Dependencies
from orbitalc.errors import InputError
from orbitalc.graph import Array
from orbitalc.passes.prune import Budget, choose


def widths_of(dependencies: Dependencies, keep: Array | None = None) -> dict[str, int]:
    """The filters that stay in each group that can lose any. By default all stay."""
    return {
        group.name: group.width if keep is None else int(keep[group.filters].sum())
        for group in dependencies.groups
        if group.removable.any()
    }


def distinct_reductions(dependencies: Dependencies, reductions: Sequence[float]) -> list[float]:
    """0, and each of the rising reductions that gives narrower widths than those before it."""
    scores = np.zeros(len(dependencies.filter_of))
    found: dict[bytes, float] = {}
    for reduction in (0.0, *reductions):
        found.setdefault(choose(dependencies, Budget(reduction), scores).tobytes(), reduction)
    if len(found) == 1:
        raise InputError(
            f"a reduction of {max(reductions):.0%} removes no filter from this model; "
            "`orbitalc inspect` lists its groups and their limits"
        )
    return list(found.values())
