"""Sums up the subjects and seeds of one data set, architecture and recipe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, get_args

import numpy as np

from orbitalc.studies import contrasts, verdicts
from orbitalc.studies.exploration import Variant, Variants
from orbitalc.studies.procedure import Procedure, candidate_name
from orbitalc.studies.results import FULL, Candidate, Cohort, Comparison, Metric, Run, Split
from orbitalc.studies.selection import describe_candidates, select
from orbitalc.studies.statistics import FEWEST_SUBJECTS, bootstrap_mean
from orbitalc.studies.study_file import Study
from orbitalc.studies.subjects import Subjects


class Condition(NamedTuple):
    dataset: str
    architecture: str
    recipe: str


@dataclass(frozen=True)
class Finished:
    """One subject and seed."""

    condition: Condition
    subject: str
    seed: int
    variants: Variants
    fitting_trials: int
    screen_split: Split
    test_split: Split
    simulated: bool
    notes: Sequence[str]


def sum_up(finished: Sequence[Finished], study: Study) -> Cohort:
    procedure, first = study.procedure, finished[0]
    seeds: dict[str, list[Variants]] = {}
    for one in finished:
        seeds.setdefault(one.subject, []).append(one.variants)
    subjects = Subjects(seeds, procedure.eps)
    runs = [_run(one, procedure) for one in finished]
    candidates = [_mean_candidate(one, subjects) for one in runs[0]["candidates"]]
    points = select(candidates, procedure)
    for candidate in candidates:
        # A bootstrap of a few subjects gives intervals that are too narrow to be sure by.
        candidate["certain"] &= len(seeds) >= FEWEST_SUBJECTS
    screen = _mean_split([one.screen_split for one in finished])
    test = _mean_split([one.test_split for one in finished])
    focus = [study.focus] if study.focus in first.variants and study.focus else []
    shown = list(dict.fromkeys([*focus, *points.values()]))
    published, architecture = study.publication, first.condition.architecture
    findings = published.findings(architecture, subjects) if published else []
    comparisons = _comparisons(subjects)
    return {
        "dataset": first.condition.dataset,
        "architecture": architecture,
        "recipe": first.condition.recipe,
        "simulated": any(one.simulated for one in finished),
        "subjects": list(seeds),
        "verdict": [
            *_focus_verdict(focus, comparisons),
            *([verdicts.tally_findings(findings)] if findings else []),
            *verdicts.operating_points(candidates, points, screen),
        ],
        "screen_split": screen,
        "test_split": test,
        "candidates": candidates,
        "points": points,
        "comparisons": comparisons,
        "findings": findings,
        "published": published.beside(architecture, subjects) if published else [],
        "sweeps": [contrasts.sweep(name, subjects.runs) for name in (FULL, *focus)],
        "transitions": [contrasts.transition(n, subjects.runs, procedure.eps) for n in shown],
        "layers": [contrasts.layers(name, first.variants) for name in shown],
        "notes": [*_notes(finished), *verdicts.caveats(candidates, screen, test, procedure)],
        "runs": runs,
    }


def _run(finished: Finished, procedure: Procedure) -> Run:
    candidates = describe_candidates(finished.variants, procedure.eps)
    return {
        "subject": finished.subject,
        "seed": finished.seed,
        "epochs": {name: variant.epochs for name, variant in finished.variants.items()},
        "fitting_trials": finished.fitting_trials,
        "screen_split": finished.screen_split,
        "test_split": finished.test_split,
        "points": select(candidates, procedure),
        "candidates": candidates,
    }


def _mean_candidate(first: Candidate, subjects: Subjects) -> Candidate:
    name = first["name"]
    variants = [run[name] for run in subjects.runs]

    def screened(candidate: str, metric: Metric) -> list[float]:
        return subjects.means(lambda run: run[candidate].screened[metric])

    clean, robust = screened(name, "clean"), screened(name, "robust")
    bounded = all(variant.confirmed[subjects.eps]["certified"] for variant in variants)
    return {
        **first,
        "parameters": round(fmean(variant.parameters for variant in variants)),
        "macs": round(fmean(variant.macs for variant in variants)),
        "latency_us": first["latency_us"] and fmean(one.latency_us or 0 for one in variants),
        "energy_uj": first["energy_uj"] and fmean(one.energy_uj or 0 for one in variants),
        "screen": {
            "clean": bootstrap_mean(clean),
            "robust": bootstrap_mean(robust),
            "clean_change": bootstrap_mean(np.subtract(clean, screened(FULL, "clean"))),
            "robust_change": bootstrap_mean(np.subtract(robust, screened(FULL, "robust"))),
        },
        "test": {
            "clean": subjects.accuracy(name, "clean"),
            "robust": subjects.accuracy(name, "robust"),
            "certified": subjects.accuracy(name, "certified") if bounded else None,
        },
    }


def _mean_split(splits: Sequence[Split]) -> Split:
    """It is named for training if any subject's is."""
    return {
        "name": min(split["name"] for split in splits),
        "trials": round(fmean(split["trials"] for split in splits)),
        "chance": fmean(split["chance"] for split in splits),
    }


def _comparisons(subjects: Subjects) -> list[Comparison]:
    variants = subjects.runs[0]
    return [
        subjects.compare(name, control, metric)
        for name, variant in variants.items()
        for control in _controls(variant)
        if control != name and control in variants
        for metric in get_args(Metric)
    ]


def _controls(variant: Variant) -> list[str]:
    """TRADES is matched with clean recovery at its width, and with itself at full width.

    A lower precision is matched with the model that it was made from.
    """
    if variant.precision != "fp32":
        return list(dict.fromkeys([FULL, candidate_name(variant.reduction, variant.recovery)]))
    if variant.recovery != "trades":
        return [FULL]
    return [FULL, candidate_name(variant.reduction, "clean"), candidate_name(0, "trades")]


def _focus_verdict(focus: Sequence[str], comparisons: Sequence[Comparison]) -> list[str]:
    against = [
        f"{verdicts.with_p(comparison)} against {comparison['baseline']}"
        for comparison in comparisons
        if comparison["candidate"] in focus and comparison["metric"] == "robust"
    ]
    return [f"Robust test accuracy of {focus[0]}: {'; '.join(against)}."] if against else []


def _notes(finished: Sequence[Finished]) -> list[str]:
    notes = list(dict.fromkeys(note for one in finished for note in one.notes))
    subjects = {one.subject: one.screen_split["name"] for one in finished}
    if len(subjects) < FEWEST_SUBJECTS:
        notes.append(
            f"With fewer than {FEWEST_SUBJECTS} subjects no difference can be significant, and "
            "the intervals are too narrow."
        )
    if len(set(subjects.values())) > 1:
        lacking = ", ".join(subject for subject, name in subjects.items() if name == "training")
        notes.append(f"Only these subjects were screened on training trials: {lacking}.")
    return notes
