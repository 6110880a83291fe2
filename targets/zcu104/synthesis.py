"""Counts a design's UltraScale+ cells with Yosys. Vivado's counts will differ."""

from __future__ import annotations

import re

from orbitalc.errors import MissingToolError
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.tools import made_by
from orbitalc.targets.zcu104.verilog import TOP, verilog_files

# What each cell takes. A memory of several LUTs counts as all of them.
_CELLS: dict[str, tuple[str, float]] = {
    r"LUT\d|INV|SRL\w+|RAM(32|64)X1S": ("lut", 1),
    r"RAM(32|64)X1D|RAM128X1S": ("lut", 2),
    r"RAM(32|64)M|RAM128X1D|RAM256X1S": ("lut", 4),
    r"RAM32M16|RAM64M8|RAM256X1D|RAM512X1S|RAM32X16DR8|RAM64X8SW": ("lut", 8),
    r"FD\w+": ("ff", 1),
    r"RAMB18E2": ("bram36", 0.5),
    r"RAMB36E2": ("bram36", 1),
    r"URAM288": ("uram", 1),
    r"DSP48E2": ("dsp", 1),
    r"CARRY\d|MUXF\d": ("", 0),
}


def count_cells(design: Design) -> dict[str, float]:
    files = verilog_files(design)
    # Modules are mapped once each, and flattened only to be counted.
    script = f"synth_xilinx -family xcup -noiopad -noclkbuf -top {TOP}; flatten; "
    script += "tee -o cells.txt stat"
    report = made_by(["yosys", "-q", "-p", script, *files], files, "cells.txt").read_text()
    # Yosys has put the count on either side of the name.
    rows = re.findall(r"^ +(?:([A-Z]\w+) +(\d+)|(\d+) +([A-Z]\w+))$", report, re.MULTILINE)
    totals = {kind: 0.0 for kind, _ in _CELLS.values()}
    for row in rows:
        count, cell = sorted(filter(None, row))
        sizes = [size for pattern, size in _CELLS.items() if re.fullmatch(pattern, cell)]
        if not sizes:
            raise MissingToolError(f"this Yosys makes the cell {cell}, whose size is unknown")
        kind, each = sizes[0]
        totals[kind] += each * int(count)
    return {kind: total for kind, total in totals.items() if kind}
