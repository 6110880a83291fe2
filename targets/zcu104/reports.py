"""The figures in the reports that build.tcl has Vivado write."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from orbitalc.errors import InputError
from orbitalc.targets.zcu104.vivado import (
    BITSTREAM_FILE,
    BUILD_FOLDER,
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


def _current_run(folder: Path) -> Path | None:
    record = folder / BUILD_FOLDER / LATEST_RUN_FILE
    if not record.is_file():
        return None
    run = record.parent / _Report(record).find(r"\A(run\d+)\s*\Z", "the name of a run")
    copies = run / "sources"
    # The script lists the other sources, so one that is added or dropped changes it too.
    if not (copies / SCRIPT_FILE).is_file():
        return None
    unchanged = all(
        (folder / copy.name).is_file() and (folder / copy.name).read_bytes() == copy.read_bytes()
        for copy in copies.iterdir()
        if copy.is_file()
    )
    return run if unchanged else None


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
