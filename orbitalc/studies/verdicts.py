"""Results in sentences."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from orbitalc.studies.procedure import Procedure
from orbitalc.studies.results import Candidate, Comparison, Estimate, Finding, Outcome, Role, Split
from orbitalc.targets import get_target

_ROLES: dict[Role, str] = {
    "smallest": "smallest",
    "most_robust": "most robust",
    "fastest": "fastest",
    "most_frugal": "most frugal",
}


def in_points(change: Estimate) -> str:
    value, low, high = (100 * change[key] for key in ("value", "low", "high"))
    return f"{value:+.2f} points ({low:+.1f} to {high:+.1f})"


def with_p(comparison: Comparison) -> str:
    return f"{in_points(comparison['difference'])}, p = {comparison['p']:.2g}"


def operating_points(
    candidates: Sequence[Candidate], points: Mapping[Role, str], screen: Split
) -> list[str]:
    full, by_name = candidates[0], {candidate["name"]: candidate for candidate in candidates}
    pruned = [candidate for candidate in candidates if candidate["reduction"]]
    where = f"on {screen['trials']} {screen['name']} trials"
    if not points:
        nearest = max(pruned, key=lambda one: (-len(one["objections"]), _worst_change(one)))
        return [
            f"No pruned candidate is feasible {where}. The nearest of {len(pruned)}, "
            f"{nearest['name']}, {' and '.join(nearest['objections'])}.",
            f"Full has {full['parameters']:,} parameters{_tested(full)}.",
        ]
    feasible, certain = (sum(one[key] for one in pruned) for key in ("feasible", "certain"))
    sentences = [
        f"Feasible {where}: {feasible} of {len(pruned)} pruned candidates, of which "
        f"{certain or 'none'} beyond the screen's uncertainty."
    ]
    for name in dict.fromkeys(points.values()):
        chosen = by_name[name]
        *others, last = (_ROLES[role] for role in points if points[role] == name)
        roles = f"{', '.join(others)} and {last}" if others else last
        saved = 1 - chosen["parameters"] / full["parameters"]
        sentences.append(
            f"The {roles} is {name}, with {saved:.1%} fewer parameters{_tested(chosen)}."
        )
    return [*sentences, f"Full has {full['parameters']:,} parameters{_tested(full)}."]


def _worst_change(candidate: Candidate) -> float:
    screen = candidate["screen"]
    return min(screen["clean_change"]["value"], screen["robust_change"]["value"])


def _tested(candidate: Candidate) -> str:
    if (test := candidate["test"]) is None:
        return ""
    return f": {test['clean']['value']:.1%} clean and {test['robust']['value']:.1%} robust in test"


def tally_findings(findings: Sequence[Finding]) -> str:
    counts = Counter(finding["outcome"] for finding in findings)
    others: dict[Outcome, str] = {
        "same direction": "in the same direction without significance",
        "does not hold": "not holding",
        "untested": "untested",
    }
    rest = [f"{counts[outcome]} {words}" for outcome, words in others.items() if counts[outcome]]
    held = f"Of {len(findings)} published findings, {counts['holds']} hold"
    return f"{held}, with {', '.join(rest)}." if rest else f"{held}."


def caveats(
    candidates: Sequence[Candidate], screen: Split, test: Split | None, procedure: Procedure
) -> list[str]:
    notes = [
        f"One of {screen['trials']} screening trials is {100 / screen['trials']:.1f} points. The "
        f"tolerances are {100 * procedure.clean_tolerance:g} points of clean accuracy and "
        f"{100 * procedure.robust_tolerance:g} under PGD20."
    ]
    if screen["name"] == "training":
        notes.append(
            "Too few trials were available to set any aside for validation, so recovery ran a "
            "fixed schedule and the screen used the training trials. Its figures run high, and "
            "can only reveal a candidate that is plainly damaged."
        )
    guessing = (one for one in candidates if one["screen"]["clean"]["value"] <= screen["chance"])
    if names := [one["name"] for one in guessing if one["feasible"] or not one["reduction"]]:
        notes.append(
            f"A constant answer scores {screen['chance']:.1%} on the screen, which matches or "
            f"beats {', '.join(names)}. Such a model may have collapsed to one class."
        )
    if candidates[0]["latency_us"] is None:
        cause = "No target was named"
        if procedure.target:
            note = get_target(procedure.target).availability().note
            cause = f"The target {procedure.target} does not run here ({note})"
        notes.append(f"{cause}, so multiply-adds stand in for latency.")
    if procedure.lower_precisions:
        notes.append(
            "FP16 and INT8 candidates are judged on the file for a Jetson, with its rounding "
            "simulated, and have no certificates. Only timings on a Jetson show what they save."
        )
    if test is None:
        return [
            *notes,
            "The data holds no test trials for this model, so nothing was confirmed. Give a later "
            "session as a second --data, or use --holdout 0.25.",
        ]
    tested = [(one["name"], one["test"]) for one in candidates if one["test"]]
    if weak := [name for name, figures in tested if figures["robust"]["value"] <= test["chance"]]:
        who = "every tested model" if len(weak) == len(tested) else ", ".join(weak)
        notes.append(
            f"A constant answer scores {test['chance']:.1%} under any attack, which matches or "
            f"beats the robust accuracy of {who}."
        )
    return notes
