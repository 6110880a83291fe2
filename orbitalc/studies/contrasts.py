"""A candidate beside Full: trial by trial, layer by layer, and as eps grows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orbitalc.analysis.cost import layer_costs
from orbitalc.graph import Array
from orbitalc.studies.exploration import Variants
from orbitalc.studies.results import FULL, Layers, Sweep, SweepPoint, Transition
from orbitalc.studies.steps import decode

_SHIFT_DECIMALS = 4


def transition(name: str, runs: Sequence[Variants], eps: float) -> Transition:
    def pooled(candidate: str, key: str) -> Array:
        return np.concatenate([run[candidate].confirmed[eps][key] for run in runs])

    before, after = pooled(FULL, "robust"), pooled(name, "robust")
    shifts = np.round(pooled(name, "margins") - pooled(FULL, "margins"), _SHIFT_DECIMALS)
    rescued, lost = after & ~before, before & ~after
    return {
        "candidate": name,
        "trials": len(shifts),
        "rescued": int(rescued.sum()),
        "lost": int(lost.sum()),
        "kept": int((before & after).sum()),
        "rescued_shifts": shifts[rescued].tolist(),
        "lost_shifts": shifts[lost].tolist(),
        "other_shifts": shifts[before == after].tolist(),
    }


def sweep(name: str, runs: Sequence[Variants]) -> Sweep:
    """Every subject has as many seeds, so the mean of the runs is that of the subjects."""
    confirmed = [run[name].confirmed for run in runs]
    radii = sorted(confirmed[0])

    def mean(eps: float, key: str) -> float:
        return float(np.mean([np.mean(verdicts[eps][key]) for verdicts in confirmed]))

    bounded = all(verdicts["certified"] for run in confirmed for verdicts in run.values())
    clean = mean(radii[0], "clean")
    points: list[SweepPoint] = [
        {"eps": 0.0, "certified": clean if bounded else None, "robust": clean}
    ]
    for eps in radii:
        certified = mean(eps, "certified") if bounded else None
        points.append({"eps": eps, "certified": certified, "robust": mean(eps, "robust")})
    return {"candidate": name, "points": points}


def layers(name: str, variants: Variants) -> Layers:
    full, pruned = (
        decode(variants[FULL].model),
        decode(variants[name].original or variants[name].model),
    )
    return {"candidate": name, "layers": layer_costs(full, pruned)}
