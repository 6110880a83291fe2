"""A contest's results as lines of text, for the board script and for `orbitalc bench`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orbitalc.targets.jetson.board.bundle import FP16

_COLUMNS = {
    "latency_us": ("latency (us)", ",.1f"),
    "trials_per_second": ("trials/s", ",.0f"),
    "watts": ("power (W)", ".2f"),
    "energy_uj": ("energy (uJ)", ",.0f"),
    "layers": ("layers", "d"),
    "conversion_share": ("time in conversions", ".0%"),
}


def lines(results: Mapping[str, Any]) -> list[str]:
    entries = results["contenders"]
    return [
        *_conditions(results),
        "",
        *_table([entry for entry in entries if "latency_us" in entry]),
        "",
        *(line for entry in entries for line in _remarks(entry)),
        *_verdict(results),
    ]


def _conditions(results: Mapping[str, Any]) -> list[str]:
    board, method = results["board"], results["method"]
    clocks = ", ".join(
        f"{name} {low} to {high}" for name, (low, high) in board["clocks_mhz"].items()
    )
    fixed = "fixed" if board["clocks_fixed"] else "not fixed, so timings vary"
    power = "Power was not measured."
    if results["power_source"]:
        power = f"Idle power: {results['idle_watts']:.2f} W ({results['power_source']})."
    return [
        f"TensorRT {board['tensorrt']} and CUDA {board['cuda']}, on {board['gpu']}.",
        f"Power mode: {board['power_mode'] or 'unknown'}. "
        + (f"Clocks are {fixed}: {clocks} MHz." if clocks else "The clocks could not be read."),
        power,
        f"Mean +- standard deviation of {method['runs']} runs of {method['seconds']:g} s. A call "
        "takes one trial from host memory and returns its outputs.",
    ]


def _table(entries: list[Mapping[str, Any]]) -> list[str]:
    def cell(entry: Mapping[str, Any], key: str, form: str) -> str:
        figures = entry.get(key), entry["deviations"].get(key)
        return " +- ".join(format(figure, form) for figure in figures if figure is not None)

    columns = [["", *(entry["name"] for entry in entries)]]
    for key, (heading, form) in _COLUMNS.items():
        cells = [cell(entry, key, form) for entry in entries]
        columns += [[heading, *cells]] if any(cells) else []
    aligned = [[text.rjust(max(map(len, column))) for text in column] for column in columns]
    return ["   ".join(row).rstrip() for row in zip(*aligned)]


def _remarks(entry: Mapping[str, Any]) -> list[str]:
    name, remarks = entry["name"], []
    if entry["problem"]:
        remarks.append(f"{name} cannot be kept: {entry['problem']}.")
    if entry.get("cuda_graph") is False:
        remarks.append(f"{name} could not be captured, and ran without a CUDA graph.")
    if entry.get("conversions"):
        remarks.append(f"Conversions in {name}, with their share of its layers' time:")
        remarks += [
            f"  {one['share']:6.1%}  {one['name']}{' (also computes)' * one['fused']}"
            for one in entry["conversions"]
        ]
    return remarks


def _verdict(results: Mapping[str, Any]) -> list[str]:
    latencies = {entry["name"]: entry.get("latency_us") for entry in results["contenders"]}
    engines = [entry["name"] for entry in results["contenders"] if entry["engine"]]
    kept, verdict = results["kept"], []
    if len(engines) > 1 and kept == FP16:
        verdict.append("FP16 is the fastest engine that passes. INT8 does not pay on this board.")
    elif len(engines) > 1:
        share = (
            latencies[FP16] and f", at {latencies[kept] / latencies[FP16]:.0%} of FP16's latency"
        )
        verdict.append(f"The fastest engine that passes is {kept}{share or ''}.")
    if len(latencies) > len(engines):
        verdict.append(f"The fastest of all is {results['fastest']}.")
    if len(latencies) > 1 and results["most_frugal"]:
        verdict.append(f"The most frugal is {results['most_frugal']}.")
    return verdict
