"""The files of an artifact that build the overlay and run on the board."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

import numpy as np

from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.driver import LAYOUT_FILE, WEIGHTS_FILE, write_state
from orbitalc.targets.zcu104.layout import Layout
from orbitalc.targets.zcu104.verilog import TOP, verilog_files
from orbitalc.targets.zcu104.vivado import SCRIPT_FILE, Core, Stream, write_project


def write_driver(folder: Path, layout: Layout) -> None:
    for name in ("driver.py", "pynq_bus.py"):
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    np.savez(folder / LAYOUT_FILE, **layout)


def write_core(folder: Path, design: Design, layout: Layout, clock_mhz: float) -> None:
    """An SPLR core's Verilog, Vivado project, driver and weights."""
    files = verilog_files(design)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="ascii")
    inputs, output = (Stream("frames", 128), Stream("labels", 32)), Stream("results", 32)
    core = Core(TOP, tuple(files), inputs, output, has_decoder=design.has_front_end)
    write_project(folder, core, clock_mhz)
    write_driver(folder, layout)
    write_state(folder / WEIGHTS_FILE, design.elm.readout.state, int(layout["identity"]))


def how_to_build(destination: Path, clock_mhz: float) -> str:
    script = shlex.quote(str(destination / SCRIPT_FILE))
    return f"To build it for {clock_mhz:g} MHz: vivado -mode batch -source {script}"
