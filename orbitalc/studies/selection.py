"""Feasibility, the Pareto set and the operating points, all from the screen and the costs."""

from __future__ import annotations

from collections.abc import Sequence

from orbitalc.studies.exploration import Variant, Variants
from orbitalc.studies.procedure import Procedure
from orbitalc.studies.results import FULL, Candidate, Confirmation, Role, Screen
from orbitalc.studies.statistics import paired_change, proportion


def describe_candidates(variants: Variants, eps: float) -> list[Candidate]:
    """Not yet judged."""
    return [
        {
            "name": name,
            "reduction": variant.reduction,
            "recovery": variant.recovery,
            "precision": variant.precision,
            "widths": variant.widths,
            "parameters": variant.parameters,
            "macs": variant.macs,
            "latency_us": variant.latency_us,
            "energy_uj": variant.energy_uj,
            "screen": _screen(variant, variants[FULL]),
            "objections": [],
            "feasible": False,
            "certain": False,
            "pareto": False,
            "test": describe_confirmation(variant, eps),
            "file": None,
        }
        for name, variant in variants.items()
    ]


def _screen(variant: Variant, full: Variant) -> Screen:
    return {
        "clean": proportion(variant.screened["clean"]),
        "robust": proportion(variant.screened["robust"]),
        "clean_change": paired_change(full.screened["clean"], variant.screened["clean"]),
        "robust_change": paired_change(full.screened["robust"], variant.screened["robust"]),
    }


def describe_confirmation(variant: Variant, eps: float) -> Confirmation | None:
    if (verdicts := variant.confirmed.get(eps)) is None:
        return None
    return {
        "clean": proportion(verdicts["clean"]),
        "robust": proportion(verdicts["robust"]),
        "certified": verdicts["certified"] and proportion(verdicts["certified"]),
    }


def select(candidates: Sequence[Candidate], procedure: Procedure) -> dict[Role, str]:
    """Fills in each candidate's judgements, and names the operating points."""
    for candidate in candidates:
        screen = candidate["screen"]
        candidate["objections"] = _objections(candidate, procedure)
        candidate["feasible"] = candidate["reduction"] > 0 and not candidate["objections"]
        candidate["certain"] = (
            candidate["feasible"]
            and -screen["clean_change"]["low"] <= procedure.clean_tolerance
            and -screen["robust_change"]["low"] <= procedure.robust_tolerance
        )
    feasible = [candidate for candidate in candidates if candidate["feasible"]]
    for candidate in candidates:
        beaten = any(_dominates(other, candidate) for other in feasible)
        candidate["pareto"] = candidate["feasible"] and not beaten
    if not feasible:
        return {}

    def best(axis: str) -> str:
        """The other axes break ties, so the winner is in the Pareto set."""
        return min(feasible, key=lambda one: (_costs(one)[axis], *_costs(one).values()))["name"]

    axes: dict[Role, str] = {"smallest": "size", "most_robust": "robust", "fastest": "time"}
    if feasible[0]["energy_uj"]:
        axes["most_frugal"] = "energy"
    return {role: best(axis) for role, axis in axes.items()}


def _costs(candidate: Candidate) -> dict[str, float]:
    """Lower is better on every axis."""
    return {
        "robust": -candidate["screen"]["robust"]["value"],
        "clean": -candidate["screen"]["clean"]["value"],
        "size": candidate["parameters"],
        "time": candidate["latency_us"] or candidate["macs"],
        "energy": candidate["energy_uj"] or 0,
    }


def _dominates(one: Candidate, other: Candidate) -> bool:
    ours, theirs = _costs(one), _costs(other)
    return ours != theirs and all(ours[axis] <= theirs[axis] for axis in ours)


def _objections(candidate: Candidate, procedure: Procedure) -> list[str]:
    screen, objections = candidate["screen"], []
    for kind, change, tolerance in (
        ("clean", screen["clean_change"], procedure.clean_tolerance),
        ("PGD20", screen["robust_change"], procedure.robust_tolerance),
    ):
        if -change["value"] > tolerance:
            objections.append(f"loses {-100 * change['value']:.1f} points of {kind} accuracy")
    if procedure.max_parameters and candidate["parameters"] > procedure.max_parameters:
        objections.append(f"has over {procedure.max_parameters:,} parameters")
    if procedure.max_latency_us and (candidate["latency_us"] or 0) > procedure.max_latency_us:
        objections.append(f"takes over {procedure.max_latency_us:g} us")
    return objections
