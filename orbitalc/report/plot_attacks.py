"""Plots of the attacked test trials: as eps grows, and against Full."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from orbitalc.report.plot_marks import GUIDE, accuracy_axis, named_rows, whisker
from orbitalc.report.svg import COLOURS
from orbitalc.studies.results import Confirmation, Sweep, Transition


def eps_range(axes: Axes, sweep: Sweep, test: Confirmation, eps: float, chance: float) -> None:
    """`test` has the intervals, which only `eps` has."""
    radii = [point["eps"] for point in sweep["points"]]
    attacked = [100 * point["robust"] for point in sweep["points"]]
    proved = [100 * share for point in sweep["points"] if (share := point["certified"]) is not None]
    axes.plot(radii, attacked, color=COLOURS["red"], marker="v", label="attacked")
    whisker(axes, eps, test["robust"], COLOURS["red"], axes.transData)
    if test["certified"] and len(proved) == len(radii):
        axes.plot(radii, proved, color=COLOURS["blue"], marker="^", label="certified")
        axes.fill_between(radii, proved, attacked, color=COLOURS["muted"], alpha=0.15, linewidth=0)
        whisker(axes, eps, test["certified"], COLOURS["blue"], axes.transData)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="eps", ylim=(0, 100))  # so that the plots of several models compare
    accuracy_axis(axes, "test accuracy", chance)


def rescued_and_lost(axes: Axes, transitions: Sequence[Transition]) -> None:
    rows, reach = range(len(transitions)), 1.0
    for kind, sign, colour, counts in (
        ("lost", -1, "red", [one["lost"] for one in transitions]),
        ("rescued", 1, "blue", [one["rescued"] for one in transitions]),
    ):
        shares = [100 * n / one["trials"] for n, one in zip(counts, transitions, strict=True)]
        axes.barh(rows, np.multiply(sign, shares), 0.5, color=COLOURS[colour], label=kind)
        for row, count, share in zip(rows, counts, shares, strict=True):
            side = "left" if sign > 0 else "right"
            axes.annotate(
                f"{count:,}",
                (sign * share, row),
                (3 * sign, 0),
                textcoords="offset points",
                ha=side,
                va="center",
            )
        reach = max(reach, *shares)
    named_rows(axes, [one["candidate"] for one in transitions])
    axes.axvline(0, **GUIDE)
    axes.set(xlabel="share (%), labelled with the count", xlim=(-1.5 * reach, 1.5 * reach))
    axes.xaxis.set_major_formatter(lambda share, _: f"{abs(share):g}")


def margin_shifts(axes: Axes, transitions: Sequence[Transition]) -> None:
    """The median, the middle half and the middle 90% of each kind of trial."""
    kinds = {
        "lost": ("red", "v", 0.24, [one["lost_shifts"] for one in transitions]),
        "unchanged": ("muted", "o", 0.0, [one["other_shifts"] for one in transitions]),
        "rescued": ("blue", "^", -0.24, [one["rescued_shifts"] for one in transitions]),
    }
    for kind, (hue, marker, offset, samples) in kinds.items():
        colour, rows, medians = COLOURS[hue], [], []
        for row, shifts in enumerate(samples):
            if shifts:
                for percentiles, width in (((5, 95), 0.8), ((25, 75), 2.6)):
                    ends = np.percentile(shifts, percentiles)
                    axes.hlines(row + offset, *ends, color=colour, linewidth=width)
                rows.append(row + offset)
                medians.append(np.median(shifts))
        if rows:
            axes.plot(medians, rows, marker, color=colour, mfc=COLOURS["paper"], ms=5, label=kind)
    named_rows(axes, [one["candidate"] for one in transitions])
    axes.axvline(0, **GUIDE)
    axes.set_xlabel("change from Full (logits)")
