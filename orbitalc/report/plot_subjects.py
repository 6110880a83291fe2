"""Plots that only a study has: paired differences, and each subject."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from matplotlib.axes import Axes

from orbitalc.report.plot_marks import FULL_MARK, GUIDE, RECOVERY_MARKS, named_rows, span
from orbitalc.report.svg import COLOURS
from orbitalc.studies.results import FULL, Candidate, Cohort, Comparison
from orbitalc.studies.statistics import SIGNIFICANCE


def differences(axes: Axes, comparisons: Sequence[Comparison], recovery: str) -> None:
    mark = RECOVERY_MARKS[recovery]
    beside = axes.get_yaxis_transform()
    for row, one in enumerate(comparisons):
        fill = mark["color"] if one["p"] < SIGNIFICANCE else COLOURS["paper"]
        axes.plot(span(one["difference"]), [row, row], color=mark["color"])
        axes.plot(100 * one["difference"]["value"], row, **mark, mfc=fill)
        axes.text(1.03, row, f"p = {one['p']:.2g}", transform=beside, va="center", size=7)
    named_rows(axes, [one["candidate"] for one in comparisons])
    axes.axvline(0, **GUIDE)
    low, high = axes.get_xlim()
    # Differences of zero need a scale too.
    axes.set(xlabel="robust test accuracy (points)", xlim=(min(low, -1), max(high, 1)))
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.figure.subplots_adjust(right=0.79)


def subjects(axes: Axes, cohort: Cohort, candidate: Candidate) -> None:
    runs = [[run for run in cohort["runs"] if run["subject"] == who] for who in cohort["subjects"]]

    def means(name: str) -> list[float]:
        return [
            fmean(
                100 * one["test"]["robust"]["value"]
                for run in seeds
                for one in run["candidates"]
                if one["name"] == name and one["test"]
            )
            for seeds in runs
        ]

    rows, before, after = range(len(runs)), means(FULL), means(candidate["name"])
    mark = RECOVERY_MARKS[candidate["recovery"]]
    axes.hlines(rows, before, after, color=COLOURS["muted"], linewidth=0.8)
    axes.plot(before, rows, **FULL_MARK, mfc=COLOURS["paper"], linestyle="", label=FULL)
    axes.plot(after, rows, **mark, linestyle="", markersize=4, label=candidate["name"])
    chances = [100 * seeds[0]["test_split"]["chance"] for seeds in runs]
    tops, bottoms = [row - 0.5 for row in rows], [row + 0.5 for row in rows]
    axes.vlines(chances, tops, bottoms, linestyle=":", label="chance", **GUIDE)
    named_rows(axes, cohort["subjects"])
    axes.set(xlabel="robust test accuracy (%)", xlim=(-2, 102))
