"""The Vivado project that puts a streaming core on the ZCU104."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from orbitalc.errors import InputError
from orbitalc.targets.zcu104.templating import TEMPLATES

CAPACITY = {
    "lut": 230_400,
    "lut_memory": 101_760,
    "ff": 460_800,
    "bram36": 312,
    "uram": 96,
    "dsp": 1728,
}
TITLES = {"lut": "LUTs", "ff": "flip-flops", "bram36": "block RAMs", "uram": "URAMs", "dsp": "DSPs"}
PART = "xczu7ev-ffvc1156-2-e"
# For the DMAs, and for the router.
_RESERVED = {"lut": 34_560, "bram36": 8}

SCRIPT_FILE = "build.tcl"
CONSTRAINTS_FILE = "zcu104.xdc"
BUILD_FOLDER = "vivado"
# In `BUILD_FOLDER`. The second names the run whose reports are complete.
BITSTREAM_FILE = "overlay.bit"
LATEST_RUN_FILE = "latest_run.txt"
# The hls4ml project's folder, and what its script makes of it in a run's folder.
HLS_FOLDER, HLS_SCRIPT, HLS_PROJECT = "hls", "build_ip.tcl", "decoder_ip"
HLS_TOP, HLS_VENDOR = "decoder_axi", "orbitalc"

# Each DMA has one of the processing system's four 128-bit memory ports to itself.
_MOST_INPUTS = 4
_STREAM_BITS = (32, 64, 128)
# From just above the MMCM's slowest output to the limit of the processing system's AXI ports.
_SLOWEST_MHZ, _FASTEST_MHZ = 10, 333
# What Vivado allows in a name, which also needs no quoting in Tcl.
_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_FILE_NAME = re.compile(rf"{_NAME.pattern}\.\w+", re.ASCII)


@dataclass(frozen=True)
class Stream:
    """The ports `s_axis_NAME_*` of an input, or `m_axis_NAME_*` of the output."""

    name: str
    bits: int

    def __post_init__(self) -> None:
        _check_name(self.name, _NAME)
        if self.bits not in _STREAM_BITS:
            raise InputError(
                f"the stream {self.name} has {self.bits} bits; the DMA takes one of {_STREAM_BITS}"
            )


@dataclass(frozen=True)
class Core:
    """A Verilog module with `aclk` and `aresetn`, whose files lie beside the script.

    With `has_decoder`, the first input passes through the IP that `HLS_FOLDER` makes. Without a
    `top`, that IP is all there is.
    """

    top: str | None
    sources: tuple[str, ...]
    inputs: tuple[Stream, ...]  # the first one's DMA also receives the output
    output: Stream
    has_axi_lite: bool = True  # `s_axi_*`, with 4 KiB of registers
    has_decoder: bool = False

    def __post_init__(self) -> None:
        if self.top is not None:
            _check_name(self.top, _NAME)
        for source in self.sources:
            _check_name(source, _FILE_NAME)
        names = [stream.name for stream in self.inputs]
        if not 1 <= len(names) <= _MOST_INPUTS or len(set(names)) < len(names):
            raise InputError(
                f"a core needs 1 to {_MOST_INPUTS} input streams with different names, not {names}"
            )


def limits_within(**budget: int | None) -> dict[str, int]:
    """What a core may use of the device, and of these counts."""
    usable = {kind: count - _RESERVED.get(kind, 0) for kind, count in CAPACITY.items()}
    return {kind: min(budget.get(kind) or count, count) for kind, count in usable.items()}


def checked_clock(clock_mhz: float) -> float:
    if not _SLOWEST_MHZ <= clock_mhz <= _FASTEST_MHZ:
        raise InputError(
            f"the clock must be from {_SLOWEST_MHZ} to {_FASTEST_MHZ} MHz, not {clock_mhz:g}"
        )
    return clock_mhz


def write_project(folder: Path, core: Core, clock_mhz: float) -> None:
    """Writes `SCRIPT_FILE` and `CONSTRAINTS_FILE`. The caller writes the core's sources."""
    facts = {
        "core": core,
        "part": PART,
        "hls_folder": HLS_FOLDER,
        "hls_script": HLS_SCRIPT,
        "hls_project": HLS_PROJECT,
        "hls_ip": f"{HLS_VENDOR}:hls:{HLS_TOP}:1.0",
        "clock_mhz": f"{checked_clock(clock_mhz):.3f}",
        "constraints_file": CONSTRAINTS_FILE,
        "build_folder": BUILD_FOLDER,
        "bitstream_file": BITSTREAM_FILE,
        "latest_run_file": LATEST_RUN_FILE,
    }
    for name in (SCRIPT_FILE, CONSTRAINTS_FILE):
        (folder / name).write_text(TEMPLATES.get_template(name).render(facts), encoding="ascii")


def _check_name(name: str, pattern: re.Pattern[str]) -> None:
    if not pattern.fullmatch(name):
        raise InputError(
            f"Vivado cannot use the name {name!r}: it takes a letter, then letters, digits and _"
        )
