"""Emits an SPLR-ELM as Verilog that learns, with its Vivado project and its PYNQ driver.

Loading an artifact generates the Verilog afresh from `model.onnx`, so none of its files is run.
"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.data import Provenance
from orbitalc.errors import InputError
from orbitalc.frontend.onnx_file import read_metadata
from orbitalc.graph import Graph
from orbitalc.splr.storage import identity, stored_elm
from orbitalc.targets.base import MODEL_FILE, Availability, Emitted, Job, Runner, Target
from orbitalc.targets.zcu104 import driver
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.layout import layout_of
from orbitalc.targets.zcu104.reports import read_reports
from orbitalc.targets.zcu104.runner import SplrRunner
from orbitalc.targets.zcu104.simulator import SimulatedBus, has_verilator
from orbitalc.targets.zcu104.synthesis import count_cells
from orbitalc.targets.zcu104.verilog import TOP, verilog_files
from orbitalc.targets.zcu104.vivado import SCRIPT_FILE, Core, Stream, write_project

# The SPLR-ELM paper's.
_CLOCK_MHZ = 224.0
_TIMED_FRAMES, _MODES = 16, ("learning", "inference")


class SplrTarget(Target):
    summary = "Verilog for an SPLR-ELM that learns on a ZCU104, with a Vivado project and a driver"
    options = ("cycles", "luts", "clock_mhz")

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        elm, clock = stored_elm(graph.metadata), _positive(job, "clock_mhz") or _CLOCK_MHZ
        budget = (int(_positive(job, name)) for name in ("cycles", "luts"))
        design = Design.choose(elm, *budget)
        files = verilog_files(design)
        for name, text in files.items():
            (folder / name).write_text(text, encoding="ascii")
        inputs = Stream("frames", 128), Stream("labels", 32)
        write_project(folder, Core(TOP, tuple(files), inputs, Stream("results", 32)), clock)
        for name in ("driver.py", "pynq_bus.py"):
            shutil.copyfile(Path(__file__).with_name(name), folder / name)
        layout = layout_of(design, Provenance.from_metadata(graph.metadata))
        np.savez(folder / driver.LAYOUT_FILE, **layout)
        driver.write_state(folder / driver.WEIGHTS_FILE, elm.readout.state, identity(elm))
        details = {"width": design.width, "lanes": design.lanes, "cycles": design.cycles}
        size = design.resources
        notes = [
            f"The core takes {design.cycles} cycles a frame, learning or not, and an estimated "
            f"{size['lut']:,} LUTs, {size['bram36']} block RAMs and {size['dsp']:,} DSPs.",
            f"To build it for {clock:g} MHz: vivado -mode batch -source "
            f"{shlex.quote(str(job.destination / SCRIPT_FILE))}",
        ]
        return Emitted(details | {"clock_mhz": clock, "estimated": size}, notes)

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        return SplrRunner(*_stored(folder, details))

    def bench(self, folder: Path, details: Mapping[str, Any]) -> dict[str, Any]:
        (design, provenance), vivado = _stored(folder, details), read_reports(folder)
        cycles = _simulated_cycles(design, provenance) if has_verilator() else None
        # Only a design that met its timing has shown its clock.
        built = vivado if vivado and vivado["timing_met"] else None
        clock = built["clock_mhz"] if built else float(details["clock_mhz"])
        rates = {mode: clock * 1e6 / (cycles[mode] if cycles else design.cycles) for mode in _MODES}
        return {
            "cycles": cycles or dict.fromkeys(_MODES, design.cycles),
            "cycles_are": "simulated" if cycles else "calculated",
            "clock_mhz": clock,
            "clock_is": "met in Vivado" if built else "assumed",
            "frames_per_second": rates,
            "frames_per_second_per_watt": built and {m: rates[m] / built["watts"] for m in _MODES},
            "yosys": count_cells(design) if shutil.which("yosys") else None,
            "estimated": design.resources,
            "vivado": vivado,
        }

    def availability(self) -> Availability:
        builds = shutil.which("vivado") is not None
        runs = "simulated in Verilator" if has_verilator() else "no Verilator to simulate it"
        return Availability(builds, False, runs if builds else f"no Vivado; {runs}")


def _positive(job: Job, name: str) -> float:
    """0 if the option is not given."""
    try:
        if 1 <= (value := float(job.options.get(name, 1))) < 2**31:
            return value * (name in job.options)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} must be a number from 1, not {job.options[name]!r}")


def _stored(folder: Path, details: Mapping[str, Any]) -> tuple[Design, Provenance]:
    metadata = read_metadata(folder / MODEL_FILE)
    design = Design(stored_elm(metadata), int(details["width"]), int(details["lanes"]))
    return design, Provenance.from_metadata(metadata)


def _simulated_cycles(design: Design, provenance: Provenance) -> dict[str, float]:
    """The difference between two batches leaves out the time to fill the pipeline."""
    bus, random = SimulatedBus(design), np.random.default_rng(0)
    bus.most_bytes = 2**31
    core = driver.Core(bus, layout_of(design, provenance))
    core.clear()  # returns once the reset's own clearing is over, which is no frame's time

    def cycles(mode: str, count: int) -> int:
        frames = np.zeros((count, *design.elm.layer.shape))
        labels = random.integers(design.elm.classes, size=count)
        core.learn(frames, labels) if mode == "learning" else core.scores(frames)
        return bus.cycles

    return {
        mode: (cycles(mode, 2 * _TIMED_FRAMES) - cycles(mode, _TIMED_FRAMES)) / _TIMED_FRAMES
        for mode in _MODES
    }
