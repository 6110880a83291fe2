"""What `bench` says about an FPGA core. Every figure names where it comes from."""

from __future__ import annotations

from orbitalc.pipelines.artifact import Report
from orbitalc.report.summary import Table

_CELLS = {"lut": "LUTs", "ff": "flip-flops", "bram36": "block RAMs", "uram": "URAMs", "dsp": "DSPs"}


def lines(figures: Report) -> list[str | Table]:
    vivado = figures["vivado"]
    speeds = {
        f"{figures['cycles_are']} cycles a frame": figures["cycles"],
        f"frames/s at {figures['clock_mhz']:g} MHz ({figures['clock_is']})": figures[
            "frames_per_second"
        ],
        "frames/s for each watt that Vivado estimates": figures["frames_per_second_per_watt"],
    }
    sizes = {"Yosys": figures["yosys"], "Vivado": vivado and vivado["resources"]}
    if not any(sizes.values()):
        sizes = {"orbitalc's estimate, without Yosys": figures["estimated"]}
    modes = list(figures["cycles"])
    return [
        Table(
            ["", *modes],
            [[name, *(f"{row[m]:,.0f}" for m in modes)] for name, row in speeds.items() if row],
        ),
        Table(
            ["counted by", *_CELLS.values()],
            [
                [name, *(f"{row.get(cell, 0):,g}" for cell in _CELLS)]
                for name, row in sizes.items()
                if row
            ],
        ),
        _timing(vivado),
    ]


def _timing(vivado: Report | None) -> str:
    if vivado is None:
        return "Vivado has not run on these files, so the clock and the power are unknown."
    verdict = "met" if vivado["timing_met"] else "MISSED"
    return (
        f"Vivado {verdict} timing at {vivado['clock_mhz']:g} MHz, with a slack of "
        f"{vivado['worst_slack_ns']:g} ns. It estimates {vivado['watts']:g} W for the whole chip."
    )
