"""Draws one plot as SVG: a file for a paper, and markup for the page."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Plot = Callable[[Axes], None]

# The hues are Okabe and Ito's. On the page, each colour becomes the CSS variable of its name.
COLOURS = {
    "ink": "#1b1f24",
    "muted": "#5c6570",
    "rule": "#e1e4e8",
    "paper": "#ffffff",
    "blue": "#0072b2",
    "green": "#009e73",
    "orange": "#e69f00",
    "red": "#d55e00",
}
_VARIABLES = {colour: f"var(--{name})" for name, colour in COLOURS.items()}
_FOLDER = "figures"
_INCHES = (3.5, 2.9)  # one column of a paper, which also fits a phone
_LEGEND_COLUMNS = 3
_XLINK = "{http://www.w3.org/1999/xlink}href"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "orbitalc",  # without one, ids are random
    "text.parse_math": False,
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],  # the first comes with matplotlib
    "figure.subplot.left": 0.16,
    "figure.subplot.right": 0.97,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": COLOURS["rule"],
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0,
    "text.color": COLOURS["ink"],
    **dict.fromkeys(
        ("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), COLOURS["muted"]
    ),
}


@dataclass(frozen=True)
class Panel:
    file: str  # relative to the page
    markup: str


def save_plot(folder: Path, name: str, title: str, plot: Plot, simulated: bool) -> Panel:
    """`name` makes the file's name and the prefix of its ids, so it must not come from a user."""
    drawing, file = _draw(title, plot, simulated), f"{_FOLDER}/{name}.svg"
    (folder / _FOLDER).mkdir(exist_ok=True)
    (folder / file).write_bytes(drawing)
    return Panel(file, _inline(drawing, name, title))


def _draw(title: str, plot: Plot, simulated: bool) -> bytes:
    # The defaults come first, so that the user's matplotlibrc changes nothing.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        figure = Figure(_INCHES)
        plot(figure.add_subplot())
        _frame(figure, title, simulated)
        file = io.BytesIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", metadata=blank, transparent=True)
    return file.getvalue()


def _frame(figure: Figure, title: str, simulated: bool) -> None:
    """Adds the title and the legend. A layout engine would take longer than the drawing."""
    inch = 1 / figure.get_figheight()
    figure.text(0.01, 1 - 0.14 * inch, title, weight="bold")
    if simulated:  # a figure travels without its page
        figure.text(0.99, 1 - 0.14 * inch, "simulated", color=COLOURS["red"], size=7, ha="right")
    entries = len(figure.axes[0].get_legend_handles_labels()[0])
    if entries:
        figure.legend(loc="lower center", ncols=_LEGEND_COLUMNS)
    below = 0.46 + 0.16 * math.ceil(entries / _LEGEND_COLUMNS)
    figure.subplots_adjust(top=1 - 0.28 * inch, bottom=below * inch)


def _inline(drawing: bytes, prefix: str, title: str) -> str:
    """With ids of its own, the page's colours, and no style sheet, which would reach the page."""
    root = ElementTree.fromstring(drawing)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element[:] = [child for child in element if not child.tag.endswith("}style")]
        attributes = element.attrib
        if "id" in attributes:
            attributes["id"] = f"{prefix}-{attributes['id']}"
        if _XLINK in attributes:
            attributes["href"] = attributes.pop(_XLINK)
        for key in attributes.keys() & {"href", "clip-path"}:
            attributes[key] = attributes[key].replace("#", f"#{prefix}-")
        if "style" in attributes:
            attributes["style"] = re.sub(
                r"#\w{6}", lambda colour: _VARIABLES.get(colour[0], colour[0]), attributes["style"]
            )
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": title}
    return ElementTree.tostring(root, encoding="unicode")
