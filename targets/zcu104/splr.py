"""Emits an SPLR-ELM as Verilog that learns, with its Vivado project and its PYNQ driver.

Any other decoder gets one as its head. Loading an artifact generates the Verilog afresh from
`model.onnx`, so none of its files is run.
"""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.data import Provenance
from orbitalc.errors import InputError, ModelError
from orbitalc.frontend.onnx_file import read_metadata
from orbitalc.graph import Graph
from orbitalc.splr.storage import METADATA_KEY, stored_elm
from orbitalc.targets.base import MODEL_FILE, Availability, Emitted, Job, Runner, Target
from orbitalc.targets.zcu104 import driver
from orbitalc.targets.zcu104.adaptive_build import build_adaptive, open_adaptive
from orbitalc.targets.zcu104.board_files import how_to_build, write_core
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.hls.options import OPTION_NAMES
from orbitalc.targets.zcu104.hls.steps import decoder_figures
from orbitalc.targets.zcu104.layout import layout_of
from orbitalc.targets.zcu104.options import number, whole_number
from orbitalc.targets.zcu104.reports import clock_figures, read_reports
from orbitalc.targets.zcu104.runner import SplrRunner
from orbitalc.targets.zcu104.simulator import SimulatedBus, has_verilator
from orbitalc.targets.zcu104.synthesis import count_cells

# The SPLR-ELM paper's.
_CLOCK_MHZ = 224.0
_CORE_OPTIONS = {"cycles", "luts", "clock_mhz"}
_TIMED_FRAMES, _MODES = 16, ("learning", "inference")


class SplrTarget(Target):
    summary = "an SPLR-ELM that learns on a ZCU104, alone or as a decoder's head, with its driver"
    options = OPTION_NAMES

    def build(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        if METADATA_KEY in graph.metadata:
            return super().build(graph, folder, job)
        return build_adaptive(graph, folder, job)

    def emit(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        if unknown := sorted(job.options.keys() - _CORE_OPTIONS):
            raise InputError(f"an SPLR-ELM takes no {unknown[0]}, which is for a decoder")
        elm, clock = stored_elm(graph.metadata), number(job, "clock_mhz") or _CLOCK_MHZ
        if math.prod(elm.layer.shape) != graph.input.size:
            raise ModelError(f"the model's {METADATA_KEY} metadata does not fit its input")
        design = Design.choose(elm, whole_number(job, "cycles"), whole_number(job, "luts"))
        layout = layout_of(design, Provenance.from_metadata(graph.metadata))
        write_core(folder, design, layout, clock)
        details = {"width": design.width, "lanes": design.lanes, "cycles": design.cycles}
        size = design.resources
        notes = [
            f"The core takes {design.cycles} cycles a frame, learning or not, and an estimated "
            f"{size['lut']:,} LUTs, {size['bram36']} block RAMs and {size['dsp']:,} DSPs.",
            how_to_build(job.destination, clock),
        ]
        return Emitted(details | {"clock_mhz": clock, "estimated": size}, notes)

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        if "stages" in details:
            return open_adaptive(folder, details)
        return SplrRunner(*_stored(folder, details))

    def bench(self, folder: Path, details: Mapping[str, Any]) -> dict[str, Any]:
        if "stages" in details:
            return decoder_figures(folder, details)
        design, provenance = _stored(folder, details)
        vivado, clock = read_reports(folder), float(details["clock_mhz"])
        cycles = _simulated_cycles(design, provenance) if has_verilator() else None
        timing = clock_figures(vivado, clock)
        clock, built = timing["clock_mhz"], vivado if vivado and vivado["timing_met"] else None
        rates = {mode: clock * 1e6 / (cycles[mode] if cycles else design.cycles) for mode in _MODES}
        return {
            "cycles": cycles or dict.fromkeys(_MODES, design.cycles),
            "cycles_are": "simulated" if cycles else "calculated",
            **timing,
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


def _stored(folder: Path, details: Mapping[str, Any]) -> tuple[Design, Provenance]:
    metadata = read_metadata(folder / MODEL_FILE)
    return Design.restore(stored_elm(metadata), details), Provenance.from_metadata(metadata)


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
