"""Puts a publication's claims, which a TOML file lists, to a cohort."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from orbitalc.studies.contrasts import transition
from orbitalc.studies.procedure import candidate_name
from orbitalc.studies.results import FULL, Finding, Metric, Outcome, PublishedFigure
from orbitalc.studies.statistics import FEWEST_SUBJECTS, SIGNIFICANCE
from orbitalc.studies.subjects import Subjects
from orbitalc.studies.toml_tables import Table, check_choice, checked
from orbitalc.studies.verdicts import with_p
from orbitalc.training import ARCHITECTURES

_KEYS: dict[str, Any] = {"source": str, "figures": list[dict], "findings": list[dict]}
_FIGURE_KEYS = {"architecture": str, "candidate": str, "metric": str, "value": float}
_FINDING_KEYS = dict.fromkeys(
    ("architecture", "claim", "evidence", "expect", "candidate", "baseline", "metric"), str
)
# Robustness counts as redistributed if the fewer of rescued and lost reach this share of the more.
_REDISTRIBUTED = 0.25

Judge = Callable[[Subjects, str, str, Metric], tuple[Outcome, str]]


@dataclass(frozen=True)
class Publication:
    source: str
    figures: Sequence[Table]
    claims: Sequence[Table]

    def beside(self, architecture: str, subjects: Subjects) -> list[PublishedFigure]:
        return [
            {
                "candidate": (name := figure["candidate"]),
                "metric": figure["metric"],
                "published": figure["value"],
                "measured": subjects.accuracy(name, figure["metric"])
                if name in subjects.runs[0]
                else None,
            }
            for figure in self.figures
            if figure["architecture"] == architecture
        ]

    def findings(self, architecture: str, subjects: Subjects) -> list[Finding]:
        claims = (claim for claim in self.claims if claim["architecture"] == architecture)
        return [_finding(claim, subjects) for claim in claims]


def parse_publication(table: Table) -> Publication:
    table = checked(table, _KEYS, ["source"], "")
    figures = [
        checked(figure, _FIGURE_KEYS, _FIGURE_KEYS, " in [[figures]]")
        for figure in table.get("figures", ())
    ]
    defaults = {"baseline": FULL, "metric": "robust"}
    claims = [
        checked(defaults | claim, _FINDING_KEYS, _FINDING_KEYS, " in [[findings]]")
        for claim in table.get("findings", ())
    ]
    for entry in (*figures, *claims):
        check_choice(entry["architecture"], ARCHITECTURES, "architecture")
        check_choice(entry["metric"], get_args(Metric), "metric")
    for claim in claims:
        check_choice(claim["expect"], _JUDGES, "expectation")
    return Publication(table["source"], figures, claims)


def _finding(claim: Table, subjects: Subjects) -> Finding:
    names = claim["candidate"], claim["baseline"]
    outcome: Outcome
    if missing := [name for name in names if name not in subjects.runs[0]]:
        outcome, measured = "untested", f"the study has no {missing[0]}"
    else:
        outcome, measured = _JUDGES[claim["expect"]](subjects, *names, claim["metric"])
    return {
        "claim": claim["claim"],
        "published": claim["evidence"],
        "measured": measured,
        "outcome": outcome,
    }


def _holds(condition: bool) -> Outcome:
    return "holds" if condition else "does not hold"


def _higher(subjects: Subjects, name: str, baseline: str, metric: Metric) -> tuple[Outcome, str]:
    comparison = subjects.compare(name, baseline, metric)
    return _holds(comparison["difference"]["value"] > 0), with_p(comparison)


def _significantly_higher(
    subjects: Subjects, name: str, baseline: str, metric: Metric
) -> tuple[Outcome, str]:
    outcome, measured = _higher(subjects, name, baseline, metric)
    significant = subjects.compare(name, baseline, metric)["p"] < SIGNIFICANCE
    return "same direction" if outcome == "holds" and not significant else outcome, measured


def _no_significant_difference(
    subjects: Subjects, name: str, baseline: str, metric: Metric
) -> tuple[Outcome, str]:
    comparison = subjects.compare(name, baseline, metric)
    if len(subjects.seeds) < FEWEST_SUBJECTS:
        return "untested", f"{with_p(comparison)}, from too few subjects for any significance"
    return _holds(comparison["p"] >= SIGNIFICANCE), with_p(comparison)


def _best_pruned(subjects: Subjects, name: str, _: str, metric: Metric) -> tuple[Outcome, str]:
    pruned = [other for other, variant in subjects.runs[0].items() if variant.reduction]
    means = {other: subjects.accuracy(other, metric)["value"] for other in (name, *pruned)}
    return _leads(means, lambda mean: f"{mean:.2%}")


def _largest_gain(
    subjects: Subjects, name: str, baseline: str, metric: Metric
) -> tuple[Outcome, str]:
    variants = subjects.runs[0]
    pairs = {name: baseline} | {
        other: candidate_name(variant.reduction, variants[baseline].recovery)
        for other, variant in variants.items()
        if variant.reduction and variant.recovery == variants[name].recovery and other != name
    }
    gains = {
        other: subjects.compare(other, control, metric)["difference"]["value"]
        for other, control in pairs.items()
        if control in variants
    }
    return _leads(gains, lambda gain: f"{100 * gain:+.2f} points")


def _leads(values: dict[str, float], shown: Callable[[float], str]) -> tuple[Outcome, str]:
    """Whether the first value is above all the others."""
    name, *others = values
    if not others:
        return "untested", f"the study has nothing to rank {name} against"
    rival = max(others, key=values.__getitem__)
    measured = f"{shown(values[name])}; the best other is {rival}, with {shown(values[rival])}"
    return _holds(values[name] > values[rival]), measured


def _redistributed(subjects: Subjects, name: str, _: str, __: Metric) -> tuple[Outcome, str]:
    moved = transition(name, subjects.runs, subjects.eps)
    rescued, lost = moved["rescued"] / moved["trials"], moved["lost"] / moved["trials"]
    both_ways = min(rescued, lost) >= _REDISTRIBUTED * max(rescued, lost) > 0
    return _holds(both_ways), f"{rescued:.2%} rescued and {lost:.2%} lost"


_JUDGES: dict[str, Judge] = {
    "higher": _higher,
    "significantly_higher": _significantly_higher,
    "no_significant_difference": _no_significant_difference,
    "best_pruned": _best_pruned,
    "largest_gain": _largest_gain,
    "redistributed": _redistributed,
}
