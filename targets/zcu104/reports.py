"""The figures in the reports that build.tcl has Vivado and Vitis HLS write."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from orbitalc.errors import InputError
from orbitalc.targets.zcu104.vivado import (
    BITSTREAM_FILE,
    BUILD_FOLDER,
    HLS_PROJECT,
    HLS_TOP,
    LATEST_RUN_FILE,
    SCRIPT_FILE,
)

_NUMBER = r"-?\d+(?:\.\d+)?"
_RESOURCE_ROWS = {
    "lut": "CLB LUTs",
    "lut_memory": "LUT as Memory",
    "ff": "CLB Registers",
    "bram36": "Block RAM Tile",
    "uram": "URAM",
    "dsp": "DSPs",
}
_SYNTHESIS_TAGS = {
    "lut": "LUT",
    "ff": "FF",
    "bram36": "BRAM_18K",
    "uram": "URAM",
    "dsp": "DSP(?:48E)?",
}
_MET = "All user specified timing constraints are met"
_NOT_MET = "Timing constraints are not met"


def read_reports(folder: Path) -> dict[str, Any] | None:
    """None unless Vivado's latest run was on the sources that `folder` holds now."""
    run = _current_run(folder)
    if run is None:
        return None
    bitstream = f"{BUILD_FOLDER}/{BITSTREAM_FILE}"
    return {
        **_timing(_Report(run / "timing.rpt")),
        "resources": _resources(_Report(run / "utilization.rpt")),
        **_power(_Report(run / "power.rpt")),
        "bitstream": bitstream if (folder / bitstream).is_file() else None,
    }


def clock_figures(vivado: dict[str, Any] | None, assumed_mhz: float) -> dict[str, Any]:
    """Only a design that met its timing has shown its clock."""
    if vivado and vivado["timing_met"]:
        return {"clock_mhz": vivado["clock_mhz"], "clock_is": "met in Vivado"}
    return {"clock_mhz": assumed_mhz, "clock_is": "assumed"}


def read_synthesis(folder: Path) -> dict[str, Any] | None:
    """What Vitis HLS estimated in the latest run that reached its end on the present sources.

    It comes long before Vivado's reports, and also when Vivado then fails.
    """
    runs = (x for x in (folder / BUILD_FOLDER).glob("run*") if re.fullmatch(r"run\d+", x.name))
    for run in sorted(runs, key=lambda run: -int(run.name[3:])):
        path = run / HLS_PROJECT / "solution1" / "syn" / "report" / f"{HLS_TOP}_csynth.xml"
        if path.is_file() and _is_current(run, folder):
            return _synthesis(_Report(path))
    return None


def _synthesis(report: _Report) -> dict[str, Any]:
    """The first of each element is the whole design's. A latency may be undefined."""
    counts = {
        kind: int(report.find(rf"<{tag}>(\d+)<", f"a count of {kind}"))
        for kind, tag in _SYNTHESIS_TAGS.items()
    }
    cycles, interval = (
        report.find(rf"<{tag}>([^<]*)<", tag) for tag in ("Worst-caseLatency", "Interval-max")
    )
    period = report.find(rf"<EstimatedClockPeriod>({_NUMBER})", "the clock's period")
    return {
        "cycles": int(cycles) if cycles.isdigit() else None,
        "interval": int(interval) if interval.isdigit() else None,
        "period_ns": float(period),
        "resources": counts | {"bram36": counts["bram36"] / 2},
    }


def _current_run(folder: Path) -> Path | None:
    record = folder / BUILD_FOLDER / LATEST_RUN_FILE
    if not record.is_file():
        return None
    run = record.parent / _Report(record).find(r"\A(run\d+)\s*\Z", "the name of a run")
    return run if _is_current(run, folder) else None


def _is_current(run: Path, folder: Path) -> bool:
    copies = run / "sources"
    # The script lists the other sources, so one that is added or dropped changes it too.
    if not (copies / SCRIPT_FILE).is_file():
        return False
    pairs = ((folder / x.relative_to(copies), x) for x in copies.rglob("*") if x.is_file())
    return all(own.is_file() and own.read_bytes() == copy.read_bytes() for own, copy in pairs)


class _Report:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._text = path.read_text(encoding="ascii", errors="replace")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Run Vivado again") from error

    def search(self, pattern: str) -> str | None:
        match = re.search(pattern, self._text, re.MULTILINE)
        return match[1] if match else None

    def find(self, pattern: str, what: str) -> str:
        found = self.search(pattern)
        if found is None:
            raise InputError(f"{self._path} is damaged: it lacks {what}. Run Vivado again")
        return found


def _row(label: str) -> str:
    """Matches the first figure in a table's row, which may carry a mark or a warning."""
    return rf"^\| *{re.escape(label)}\*? *\| *<?({_NUMBER})(?: *\([^|]*\))?\*? *\|"


def _timing(report: _Report) -> dict[str, Any]:
    slack = rf"^\| Design Timing Summary\n[-|\s]*WNS\(ns\).*\n[- ]+\n *({_NUMBER}) "
    # The clocking wizard's output, after its waveform and period.
    clock = rf"^ *clk_out1_\S+ +\{{.*\}} +{_NUMBER} +({_NUMBER}) *\n"
    return {
        "clock_mhz": float(report.find(clock, "the core's clock")),
        "worst_slack_ns": float(report.find(slack, "the worst slack")),
        "timing_met": report.find(f"^({_MET}|{_NOT_MET})", "a verdict on timing") == _MET,
    }


def _resources(report: _Report) -> dict[str, float]:
    counts = {
        name: float(report.find(_row(label), f"the row {label!r}"))
        for name, label in _RESOURCE_ROWS.items()
    }
    # Block RAM is also used in halves.
    return {name: int(count) if count.is_integer() else count for name, count in counts.items()}


def _power(report: _Report) -> dict[str, float | None]:
    share = report.search(_row("PS8"))
    return {
        "watts": float(report.find(_row("Total On-Chip Power (W)"), "the total power")),
        "processing_system_watts": None if share is None else float(share),
    }
