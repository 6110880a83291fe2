"""Chooses the figures that a result can support, and saves them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orbitalc.report import plot_attacks, plot_candidates, plot_subjects
from orbitalc.report.svg import Panel, Plot, save_plot
from orbitalc.studies.procedure import RECOVERIES, candidate_name
from orbitalc.studies.results import FULL, Cohort, Exploration, Record, SearchResult, StudyResult

Figures = dict[str, list[Panel]]  # by the section of the page


class _Choice(NamedTuple):
    section: str
    name: str
    title: str
    plot: Plot


def search_figures(folder: Path, result: SearchResult) -> Figures:
    return _saved(folder, "", _shared(result, result), result["simulated"])


def study_figures(folder: Path, result: StudyResult) -> list[Figures]:
    return [
        _saved(folder, f"{n}-", [*_shared(cohort, result), *_controls(cohort)], cohort["simulated"])
        for n, cohort in enumerate(result["cohorts"], 1)
    ]


def _saved(folder: Path, prefix: str, choices: Iterable[_Choice], simulated: bool) -> Figures:
    figures: Figures = {}
    for section, name, title, plot in choices:
        panel = save_plot(folder, f"{prefix}{section}-{name}", title, plot, simulated)
        figures.setdefault(section, []).append(panel)
    return figures


def _shared(part: Exploration, record: Record) -> Iterator[_Choice]:
    pareto = partial(plot_candidates.pareto, part=part, settings=record["settings"])
    time = "macs" if part["candidates"][0]["latency_us"] is None else "latency_us"
    plot = partial(pareto, metric="robust", cost="parameters")
    yield _Choice("pareto", "size", "PGD20 accuracy against size", plot)
    plot = partial(pareto, metric="clean", cost=time)
    title = f"Clean accuracy against {'work' if time == 'macs' else 'time'}"
    yield _Choice("pareto", "time", title, plot)
    if part["candidates"][0]["energy_uj"] is not None:
        plot = partial(pareto, metric="clean", cost="energy_uj")
        yield _Choice("pareto", "energy", "Clean accuracy against energy", plot)

    tested = record["kind"] == "study"
    widths = partial(plot_candidates.widths, part=part, tested=tested)
    yield _Choice("width", "clean", "Clean accuracy", partial(widths, metric="clean"))
    title = f"{'Robust' if tested else 'PGD20'} accuracy at eps {record['eps']:g}"
    yield _Choice("width", "robust", title, partial(widths, metric="robust"))

    ranges = partial(plot_attacks.eps_range, eps=record["eps"])
    tests = {one["name"]: one["test"] for one in part["candidates"]}
    for number, sweep in enumerate(part["sweeps"], 1):
        if (split := part["test_split"]) and (test := tests[sweep["candidate"]]):
            plot = partial(ranges, sweep=sweep, test=test, chance=split["chance"])
            yield _Choice("eps", str(number), f"{sweep['candidate']} as eps grows", plot)

    if transitions := part["transitions"]:
        plot = partial(plot_attacks.rescued_and_lost, transitions=transitions)
        yield _Choice("trials", "rescued", "Trials rescued and lost", plot)
        plot = partial(plot_attacks.margin_shifts, transitions=transitions)
        yield _Choice("trials", "margins", "Shift of the worst-case margin", plot)


def _controls(cohort: Cohort) -> Iterator[_Choice]:
    """For the strongest recovery that the study has."""
    candidates = {one["name"]: one for one in cohort["candidates"]}
    recovery = max((one["recovery"] for one in candidates.values()), key=list(RECOVERIES).index)
    line = {name: one for name, one in candidates.items() if one["recovery"] == recovery}
    line = {name: one for name, one in line.items() if one["precision"] == "fp32"}
    full_trades = candidate_name(0, "trades")
    baselines = {
        "full": (FULL, dict.fromkeys(line, FULL)),
        "clean": (
            "clean recovery",
            {name: candidate_name(one["reduction"], "clean") for name, one in line.items()},
        ),
        "trades": (full_trades, dict.fromkeys(line, full_trades)),
    }
    for name, (baseline, pairs) in baselines.items():
        if comparisons := [
            one
            for one in cohort["comparisons"]
            if one["metric"] == "robust" and pairs.get(one["candidate"]) == one["baseline"]
        ]:
            plot = partial(plot_subjects.differences, comparisons=comparisons, recovery=recovery)
            yield _Choice("controls", name, f"Gain over {baseline}", plot)
    if cohort["transitions"]:
        focus = candidates[cohort["transitions"][0]["candidate"]]
        plot = partial(plot_subjects.subjects, cohort=cohort, candidate=focus)
        yield _Choice("controls", "subjects", "Each subject", plot)
