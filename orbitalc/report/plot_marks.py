"""The marks that plots share. Values arrive as fractions, and are drawn as percentages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, Transform

from orbitalc.report.svg import COLOURS
from orbitalc.studies.results import Estimate
from orbitalc.text import printable

# A recovery has a shape as well as a colour, for print in grey.
RECOVERY_MARKS: dict[str, dict[str, Any]] = {
    "none": {"color": COLOURS["orange"], "marker": "^"},
    "clean": {"color": COLOURS["green"], "marker": "s"},
    "trades": {"color": COLOURS["blue"], "marker": "o"},
}
FULL_MARK: dict[str, Any] = {"color": COLOURS["ink"], "marker": "D"}
GUIDE: dict[str, Any] = {"color": COLOURS["muted"], "linewidth": 0.8, "zorder": 1}
_DODGE_POINTS = {"none": -4.0, "clean": 0.0, "trades": 4.0}
_LONGEST_ROW_NAME = 12


def dodged(axes: Axes, recovery: str) -> Transform:
    """The recoveries of one width would hide each other."""
    inches = _DODGE_POINTS[recovery] / 72
    return axes.transData + ScaledTranslation(inches, 0, axes.figure.dpi_scale_trans)


def span(estimate: Estimate) -> list[float]:
    return [100 * estimate["low"], 100 * estimate["high"]]


def whisker(axes: Axes, x: float, estimate: Estimate, colour: str, place: Transform) -> None:
    axes.plot([x, x], span(estimate), color=colour, linewidth=0.8, alpha=0.55, transform=place)
    # Marks that are moved aside do not count towards the limits.
    axes.update_datalim([(x, y) for y in (*span(estimate), 100 * estimate["value"])])


def accuracy_axis(axes: Axes, label: str, chance: float) -> None:
    axes.axhline(100 * chance, linestyle=":", label=f"chance {chance:.1%}", **GUIDE)
    axes.autoscale_view()
    low, high = axes.get_ylim()
    axes.set(ylabel=f"{label} (%)", ylim=(max(low - 3, -3), min(high + 3, 103)))
    percent_axis(axes)


def percent_axis(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.grid(axis="y")


def named_rows(axes: Axes, names: Sequence[str]) -> None:
    """Row 0 is at the top."""
    labels = [
        name if len(name) <= _LONGEST_ROW_NAME else f"…{name[1 - _LONGEST_ROW_NAME :]}"
        for name in map(printable, names)
    ]
    axes.set_yticks(range(len(names)), labels, color=COLOURS["ink"])
    axes.tick_params(axis="y", length=0)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.subplots_adjust(left=max(0.05 + 0.021 * max(map(len, labels)), 0.1))
    # A few rows need less than the usual height, and many need more.
    height = min(1.1 + 0.45 * len(names), figure.get_figheight())
    figure.set_figheight(max(height, 1 + 0.14 * len(names)))
