"""What `bench` says about a design for the FPGA. Every figure names where it comes from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from orbitalc.pipelines.artifact import Report
from orbitalc.report.summary import Table
from orbitalc.targets.zcu104.vivado import CAPACITY, TITLES

_STAGE_COUNTS = {
    "steps": "steps",
    "channels": "values",
    "multipliers": "DSPs",
    "reuse": "reuse",
    "bram36": "block RAMs",
    "fifo_depth": "FIFO",
    "busy_cycles": "cycles",
}


def lines(figures: Report) -> list[str | Table]:
    parts = _decoder(figures) if "stages" in figures else _core(figures)
    return [*parts, _timing(figures["vivado"])]


def stage_table(stages: Sequence[Report]) -> Table:
    rows = [
        [x["name"], x["kind"], x["format"], "may" if x["can_saturate"] else "never"]
        + [f"{x[key]:,.10g}" for key in _STAGE_COUNTS]
        for x in stages
    ]
    counts = _STAGE_COUNTS.values()
    return Table(["node", "layer", "format", "saturates", *counts], rows, frozenset(counts))


def _decoder(figures: Report) -> list[str | Table]:
    cycles, vitis, vivado = figures["cycles"], figures["vitis_hls"], figures["vivado"]
    sizes = {
        "orbitalc's estimate": figures["estimated"],
        "Vitis HLS, for its part": vitis and vitis["resources"],
        "Vivado": vivado and vivado["resources"],
        "the device": CAPACITY,
    }
    synthesis = "Vitis HLS has not run on these files."
    if vitis:
        counts = (f"{n:,}" if (n := vitis[key]) else "unknown" for key in ("cycles", "interval"))
        synthesis = "Vitis HLS: {} cycles for a trial, {} between two,".format(*counts)
        synthesis += f" and a clock period of {vitis['period_ns']:g} ns."
    return [
        stage_table(figures["stages"]),
        _sizes(sizes),
        f"Estimated: {cycles['trial']:,} cycles for a trial, and {cycles['interval']:,} between "
        f"two. At {figures['clock_mhz']:g} MHz ({figures['clock_is']}) that is "
        f"{figures['latency_us']:,.1f} us, and {figures['trials_per_second']:,.0f} trials/s.",
        synthesis,
    ]


def _core(figures: Report) -> list[str | Table]:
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
    rows = [[name, *(f"{row[m]:,.0f}" for m in modes)] for name, row in speeds.items() if row]
    return [Table(["", *modes], rows), _sizes(sizes)]


def _sizes(sizes: Mapping[str, Mapping[str, float] | None]) -> Table:
    rows = [
        [name, *(f"{row.get(kind, 0):,g}" for kind in TITLES)] for name, row in sizes.items() if row
    ]
    return Table(["counted by", *TITLES.values()], rows)


def _timing(vivado: Report | None) -> str:
    if vivado is None:
        return "Vivado has not run on these files, so the clock and the power are unknown."
    verdict = "met" if vivado["timing_met"] else "MISSED"
    return (
        f"Vivado {verdict} timing at {vivado['clock_mhz']:g} MHz, with a slack of "
        f"{vivado['worst_slack_ns']:g} ns. It estimates {vivado['watts']:g} W for the whole chip."
    )
