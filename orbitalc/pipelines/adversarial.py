"""Adversarial points for the caller's own arrays."""

from __future__ import annotations

import numpy as np

from orbitalc.data import Provenance, as_batch
from orbitalc.data.labels import as_texts, is_one_hot
from orbitalc.data.rows import finite_rows
from orbitalc.data.trials import listed
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph
from orbitalc.robustness.assessment import Adversary, checked_attacker
from orbitalc.robustness.attacks import require_resolved


def attack_arrays(
    graph: Graph,
    given: Array,
    labels: Array,
    attack: Adversary,
    eps: float,
    seed: int,
    threads: int | None,
    device: str,
) -> Array:
    with np.errstate(over="ignore"):
        trials = as_batch(given, graph.input.shape)
    if (bad := np.flatnonzero(~finite_rows(trials))).size:
        raise InputError(f"trial {bad[0]} holds NaN or infinity")
    one_hot = labels.ndim == 2 and labels.shape[1] > 1 and is_one_hot(labels)
    if (len(labels) if one_hot else labels.size) != len(trials):
        raise InputError(f"there are {len(trials)} trials, but labels of shape {labels.shape}")
    if not len(trials):
        return trials.reshape(given.shape)
    require_resolved(trials, eps)
    attacker = checked_attacker(graph, trials, threads, device)
    provenance = Provenance() if one_hot else Provenance.from_metadata(graph.metadata)
    texts = as_texts(labels.argmax(1) if one_hot else labels)
    outputs = _outputs(texts, provenance, attacker.classes)
    points = attack(attacker, trials, outputs, eps, seed, False).points
    if given.dtype.itemsize > 4 or given.dtype.kind != "f":
        # float32 rounded these trials, and the ball is around them as they were given.
        return given + np.subtract(points, trials, dtype=float).reshape(given.shape)
    return points.reshape(given.shape)


def _outputs(labels: list[str], provenance: Provenance, count: int) -> Array:
    """Labels are output numbers, or else the labels or class names that trained the model."""
    named = {name: at for at, name in enumerate(provenance.classes)}
    named |= {label: named[name] for label, name in provenance.class_names.items() if name in named}
    numbered = {str(at): at for at in range(count)}
    readings = {
        tuple(places[label] for label in labels)
        for places in (numbered, named)
        if places.keys() >= set(labels)
    }
    if len(readings) > 1:
        raise InputError(
            f"the labels {listed(labels)} may number the outputs or name the classes "
            f"{listed(provenance.classes)}; give y as one-hot rows"
        )
    if not readings:
        names = f", or its classes {listed(provenance.classes)}" if named else ""
        raise InputError(
            f"labels must be the model's outputs 0 to {count - 1}{names}, not {listed(labels)}"
        )
    return np.array(readings.pop())
