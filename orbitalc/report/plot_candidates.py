"""Plots of all candidates: the Pareto set, and accuracy against width."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from orbitalc.report.plot_marks import (
    FULL_MARK,
    GUIDE,
    RECOVERY_MARKS,
    accuracy_axis,
    dodged,
    percent_axis,
    whisker,
)
from orbitalc.report.svg import COLOURS
from orbitalc.studies.procedure import RECOVERIES
from orbitalc.studies.results import Candidate, Estimate, Exploration, Metric

Cost = Literal["parameters", "macs", "latency_us", "energy_uj"]

_COST_LABELS = {
    "parameters": "parameters",
    "macs": "multiply-adds",
    "latency_us": "latency (µs)",
    "energy_uj": "energy (µJ)",
}
_PRECISION_MARKERS = {"fp16": "P", "int8": "X"}
_LABEL_WIDTH = 0.26  # of the longest candidate's name, as a share of the axis
_HEADROOM = 0.16
_RING: dict[str, Any] = FULL_MARK | {"marker": "o", "ms": 9, "mfc": "none", "mew": 0.7, "ls": ""}


def pareto(
    axes: Axes, part: Exploration, metric: Metric, cost: Cost, settings: Mapping[str, Any]
) -> None:
    """The changes from Full, since their paired intervals decide what is feasible."""
    full, *others = part["candidates"]
    places = {}
    for one in others:
        screen, mark = one["screen"], dict(RECOVERY_MARKS[one["recovery"]])
        mark["marker"] = _PRECISION_MARKERS.get(one["precision"], mark["marker"])
        change = screen["clean_change"] if metric == "clean" else screen["robust_change"]
        x, y = places[one["name"]] = (one[cost] or 0, 100 * change["value"])
        place = dodged(axes, one["recovery"])
        fill = mark["color"] if one["feasible"] else COLOURS["paper"]
        whisker(axes, x, change, mark["color"], place)
        axes.plot(x, y, **mark, mfc=fill, transform=place, zorder=3)
        if one["pareto"]:
            axes.plot(x, y, **_RING, transform=place, zorder=4)
    axes.plot(full[cost] or 0, 0, **FULL_MARK, linestyle="", label=full["name"], zorder=5)
    for recovery, mark in RECOVERY_MARKS.items():
        if any(one["recovery"] == recovery for one in others):
            axes.plot([], [], **mark, linestyle="", label=RECOVERIES[recovery])
    for precision, marker in _PRECISION_MARKERS.items():
        if any(one["precision"] == precision for one in others):
            axes.plot([], [], **GUIDE, marker=marker, linestyle="", label=precision.upper())
    if part["points"]:
        axes.plot([], [], **_RING, label="Pareto set")
    axes.axhline(-100 * settings[f"{metric}_tolerance"], linestyle="--", label="limit", **GUIDE)
    budget = settings.get(f"max_{cost}")
    if budget and budget < max(x for x, _ in places.values()):
        axes.axvline(budget, linestyle="--", **GUIDE)

    axes.margins(x=0.07, y=0.08)
    axes.set(xlabel=_COST_LABELS[cost], ylabel="change from Full (points)")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=cost != "latency_us", steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter() if cost == "macs" else "{x:,g}")
    percent_axis(axes)
    chosen = [one for one in others if one["name"] in part["points"].values()]
    _name_points(axes, sorted(chosen, key=lambda one: places[one["name"]]), places)


def _name_points(
    axes: Axes, chosen: list[Candidate], places: Mapping[str, tuple[float, float]]
) -> None:
    """Names stand side by side above all the marks, where they can cover nothing."""
    if not chosen:
        return
    (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
    axes.set_ylim(low, high + _HEADROOM * (high - low))
    centre = -_LABEL_WIDTH / 2
    for index, one in enumerate(chosen):
        above = (places[one["name"]][0] - left) / (right - left)
        last_fitting = 1 - (len(chosen) - index - 0.5) * _LABEL_WIDTH
        centre = min(max(above, centre + _LABEL_WIDTH), last_fitting)
        axes.annotate(
            one["name"],
            places[one["name"]],
            (centre, 0.95),
            xycoords=dodged(axes, one["recovery"]),
            textcoords="axes fraction",
            ha="center",
            size=7.5,
            bbox={"color": COLOURS["paper"], "pad": 0.5},  # hides the grid
            arrowprops={"arrowstyle": "-", "color": COLOURS["ink"], "lw": 0.5, "shrinkB": 5},
        )


def widths(axes: Axes, part: Exploration, metric: Metric, tested: bool) -> None:
    """In the source's precision, on the test trials or else on the screen."""

    def accuracy(candidate: Candidate) -> Estimate:
        test = candidate["test"]
        return (test if tested and test else candidate["screen"])[metric]

    precision = part["candidates"][0]["precision"]
    unconverted = [one for one in part["candidates"] if one["precision"] == precision]
    for recovery, mark in RECOVERY_MARKS.items():
        if not (line := [one for one in unconverted if one["recovery"] == recovery]):
            continue
        removed, place = [100 * one["reduction"] for one in line], dodged(axes, recovery)
        for x, one in zip(removed, line, strict=True):
            whisker(axes, x, accuracy(one), mark["color"], place)
        values = [100 * accuracy(one)["value"] for one in line]
        axes.plot(removed, values, **mark, label=RECOVERIES[recovery], transform=place, zorder=3)
    full = part["candidates"][0]
    axes.axhline(100 * accuracy(full)["value"], label=full["name"], **GUIDE)
    reductions = sorted({100 * one["reduction"] for one in part["candidates"]})
    if len(reductions) <= 8:
        axes.set_xticks(reductions, [f"{reduction:.3g}" for reduction in reductions])
    axes.margins(x=0.07)
    axes.set_xlabel("filters removed (%)")
    split = (tested and part["test_split"]) or part["screen_split"]
    accuracy_axis(axes, f"{split['name']} accuracy", split["chance"])
