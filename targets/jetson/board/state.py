"""The board's settings, which every timing depends on. They are read, and never changed."""

from __future__ import annotations

import contextlib
import re
import subprocess
from pathlib import Path
from typing import Any

# Each one's folder, the prefix of its files, and their unit in MHz.
_CLOCK_FILES = {
    "GPU": ("sys/class/devfreq/*.g[pav]*", "", 1e-6),
    "CPU": ("sys/devices/system/cpu/cpu0/cpufreq", "scaling_", 1e-3),
}
_CLOCK_LINES = {"GPU": ("GPU", 1e-6), "CPU": ("cpu0:", 1e-3), "memory": ("EMC", 1e-6)}


def board_state(root: str | Path = "/") -> dict[str, Any]:
    """What cannot be read is None. A clock is its lowest and its highest frequency."""
    mode = re.search(r"NV Power Mode: *(\S+)", _output("nvpmodel", "-q"))
    release = re.search(r"R(\d+) .*REVISION: ([\d.]+)", _text(Path(root, "etc/nv_tegra_release")))
    clocks = _shown_clocks(_output("jetson_clocks", "--show")) or _clocks_in_files(Path(root))
    return {
        "l4t": release and f"{release[1]}.{release[2]}",
        "power_mode": mode and mode[1],
        "clocks_mhz": clocks,
        "clocks_fixed": all(low == high for low, high in clocks.values()) if clocks else None,
    }


def _shown_clocks(shown: str) -> dict[str, list[int]]:
    """`jetson_clocks` answers only root."""
    clocks = {}
    for name, (start, unit) in _CLOCK_LINES.items():
        found = re.search(rf"^{start}.*MinFreq=(\d+) MaxFreq=(\d+)", shown, re.MULTILINE)
        if found:
            clocks[name] = [round(int(limit) * unit) for limit in found.groups()]
    return clocks


def _clocks_in_files(root: Path) -> dict[str, list[int]]:
    clocks = {}
    for name, (pattern, prefix, unit) in _CLOCK_FILES.items():
        for folder in root.glob(pattern):
            with contextlib.suppress(ValueError):
                limits = [_text(folder / f"{prefix}{end}_freq") for end in ("min", "max")]
                clocks[name] = [round(int(limit) * unit) for limit in limits]
    return clocks


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, ValueError):
        return ""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return ""
