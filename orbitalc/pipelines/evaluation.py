"""Clean, attacked and certified accuracy of a model or an artifact."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orbitalc import __version__
from orbitalc.data import Data, Reading
from orbitalc.data.units import conversion
from orbitalc.equivalence import TOLERANCE, compare, graph_model
from orbitalc.errors import InputError
from orbitalc.graph import Array
from orbitalc.ops.quantization import is_quantized
from orbitalc.pipelines.artifact import Report
from orbitalc.pipelines.class_order import checked_labels
from orbitalc.pipelines.model_data import ModelData, chance, describe_data, simulation_notes
from orbitalc.pipelines.prediction import Decoder
from orbitalc.robustness import Assessor, Verdicts
from orbitalc.robustness.assessment import SUITE, Adversary, Progress, checked_attacker
from orbitalc.robustness.attacks import checked_eps
from orbitalc.robustness.intervals import proportion_interval
from orbitalc.robustness.transfer import QUANTIZED, transfer_attacks

_COLLAPSED, _COMPARED_TRIALS = 0.9, 3


@dataclass(frozen=True)
class EvaluationPlan:
    radii: Sequence[float]
    split: str
    extra_attacks: Sequence[Adversary]
    exhaustive: bool
    seed: int
    threads: int | None
    device: str


def radii_of(eps: float | Iterable[float]) -> list[float]:
    given: Any = eps if isinstance(eps, Iterable) and not isinstance(eps, str) else [eps]
    radii = list(dict.fromkeys(map(checked_eps, given)))
    if not radii:
        raise InputError("give at least one eps")
    return radii


def evaluate_decoder(
    decoder: Decoder, data: Data, reading: Reading, plan: EvaluationPlan, progress: Progress | None
) -> Report:
    loaded = ModelData.load(decoder.graph, data, reading)
    rows, notes = _chosen_rows(loaded, plan.split)
    trials, labels = loaded.inputs_of(rows), checked_labels(decoder.graph, loaded, rows)[rows]
    attacker = checked_attacker(decoder.graph, trials, plan.threads, plan.device)
    transfers = transfer_attacks(decoder.graph, decoder.float_graph, plan.threads, plan.device)
    suite, doubt = (*SUITE, *transfers, *plan.extra_attacks), _why_uncertifiable(decoder, trials)
    assessor = Assessor(attacker, decoder.answers, suite, plan.exhaustive, doubt, progress)
    verdicts = assessor.sweep(trials, labels, plan.radii, plan.seed)
    results = [
        _describe(verdicts[eps], eps, _microvolts(loaded, eps), plan.exhaustive)
        for eps in plan.radii
    ]
    first, classes = verdicts[plan.radii[0]], loaded.classes(attacker.classes)
    collapsed = _collapsed_class(first.answers, labels, classes)
    notes += [*loaded.trials.notes, *simulation_notes(loaded.provenance, loaded.trials)]
    return {
        "orbitalc_version": __version__,
        "model": decoder.name,
        "data": describe_data(loaded.trials),
        "split": plan.split,
        "trials": len(rows),
        "chance": chance(labels),
        **results[0],
        "collapsed": collapsed is not None,
        "collapsed_to": collapsed,
        "sweep": results,
        "all_attacks": plan.exhaustive,
        "seed": plan.seed,
        "attacked_with": attacker.engine.runtime,
        "notes": notes,
        "per_trial": [
            {
                "eps": eps,
                "trial": int(row),
                "class": classes[label],
                **_trial(verdicts[eps], at, classes),
            }
            for eps in plan.radii
            for at, (row, label) in enumerate(zip(rows, labels, strict=True))
        ],
    }


def _chosen_rows(data: ModelData, split: str) -> tuple[Array, list[str]]:
    """Trials that the model has seen never count as a test."""
    data.trials.required_labels()
    rows = data.rows(split)
    if not (seen := np.count_nonzero(data.seen[rows])):
        return rows, []
    if split != "test":
        return rows, [
            f"{seen} of these trials trained or validated this model, so this is no test."
        ]
    if seen == len(rows):
        raise InputError(
            f"all {seen} trials that {data.trials.source} offers for testing trained or validated "
            "this model; give other data, or measure on these with --split all"
        )
    return rows[~data.seen[rows]], [f"{seen} trials trained this model, and were left out."]


def _why_uncertifiable(decoder: Decoder, trials: Array) -> str | None:
    if is_quantized(decoder.graph):
        return QUANTIZED
    if decoder.tolerance > TOLERANCE:
        return "The model rounds more coarsely than float32, so float32 bounds do not hold for it."
    some = trials[:_COMPARED_TRIALS]
    if not compare(graph_model(decoder.graph)(some), decoder.model, some).passed:
        return "The model differs from its reference graph, whose bounds do not hold for it."
    return None


def _microvolts(data: ModelData, eps: float) -> Report | None:
    """Each electrode has its own scale, so eps is a range."""
    steps = data.provenance.preprocessing
    if not (unit := (steps and steps.unit) or data.trials.unit):
        return None
    sizes = eps * conversion(unit, "uV") / (steps.gain[steps.gain > 0] if steps else np.ones(1))
    return {"median": float(np.median(sizes)), "min": float(min(sizes)), "max": float(max(sizes))}


def _describe(verdicts: Verdicts, eps: float, microvolts: Report | None, alone: bool) -> Report:
    """An attack's accuracy is its own if it ran `alone`, and else what is left after it."""
    attacks, left = [], verdicts.clean & ~verdicts.broken_earlier
    for outcome in verdicts.outcomes:
        left = (verdicts.clean if alone else left) & ~outcome.broken
        counts = {"tried": int(outcome.tried.sum()), "broken": int(outcome.broken.sum())}
        facts = {"accuracy": float(left.mean()), "interval": _interval(left)}
        attacks.append({"name": outcome.name, **facts, **counts})
    masks = {"clean": verdicts.clean, "robust": verdicts.robust, "certified": verdicts.certified}
    return {
        "eps": eps,
        "eps_microvolts": microvolts,
        **{name: None if mask is None else float(mask.mean()) for name, mask in masks.items()},
        "intervals": {name: None if m is None else _interval(m) for name, m in masks.items()},
        "uncertified_reason": verdicts.certificates.reason,
        "attacks": attacks,
    }


def _interval(mask: Array) -> list[float]:
    return list(proportion_interval(int(mask.sum()), len(mask)))


def _trial(verdicts: Verdicts, at: int, classes: Sequence[str]) -> Report:
    bounds, certified = verdicts.certificates.margins, verdicts.certified
    bounded = bounds is not None and np.isfinite(bounds[at])
    return {
        "answer": classes[verdicts.answers[at]],
        "clean": bool(verdicts.clean[at]),
        "robust": bool(verdicts.robust[at]),
        "certified": None if certified is None else bool(certified[at]),
        "broken_by": [outcome.name for outcome in verdicts.outcomes if outcome.broken[at]],
        "clean_margin": float(verdicts.clean_margins[at]),
        "worst_margin": float(verdicts.margins[at]),
        "certified_margin": float(bounds[at]) if bounds is not None and bounded else None,
    }


def _collapsed_class(answers: Array, labels: Array, classes: Sequence[str]) -> str | None:
    """The class that nearly every trial gets, even those of other classes."""
    favourite = int(np.bincount(answers).argmax())
    others = answers[labels != favourite]
    share = min(np.mean(answers == favourite), np.mean(others == favourite)) if others.size else 0
    return classes[favourite] if share >= _COLLAPSED else None
