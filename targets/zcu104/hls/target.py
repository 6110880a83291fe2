"""Emits a convolutional decoder as an hls4ml project, with its Vivado project and PYNQ driver.

Loading an artifact generates the C++ afresh from `model.onnx`, so none of its files is run.
"""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from orbitalc.data import Provenance
from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Graph
from orbitalc.splr.storage import is_elm
from orbitalc.targets.base import MODEL_FILE, Availability, Emitted, Job, Runner, Target
from orbitalc.targets.zcu104.board_files import write_driver
from orbitalc.targets.zcu104.hls.calibration import TOLERANCE
from orbitalc.targets.zcu104.hls.circuit import Circuit
from orbitalc.targets.zcu104.hls.network import METADATA_KEY, stored_network
from orbitalc.targets.zcu104.hls.options import OPTION_NAMES, Options
from orbitalc.targets.zcu104.hls.project import has_hls4ml, require_hls4ml
from orbitalc.targets.zcu104.hls.runner import C_SIMULATION, DecoderRunner, decoder_layout
from orbitalc.targets.zcu104.hls.simulator import cannot_simulate
from orbitalc.targets.zcu104.hls.steps import calibrated, decoder_figures, emit_network, planned
from orbitalc.targets.zcu104.vivado import Core, Stream, write_project

_CORE = Core(None, (), (Stream("frames", 128),), Stream("results", 32), False, has_decoder=True)


class HlsTarget(Target):
    summary = "an hls4ml project in fixed point for a ZCU104, with a Vivado project and a driver"
    tolerance = TOLERANCE
    options = OPTION_NAMES

    def build(self, graph: Graph, folder: Path, job: Job) -> Emitted:
        if is_elm(graph.metadata):
            raise InputError("this model learns on the chip; compile it for zcu104-splr")
        options, (plan, notes) = Options.of(job), planned(graph, job)
        require_hls4ml()
        network = (chosen := calibrated(plan, job, options)).network
        emitted = emit_network(network, chosen, folder, job, options)
        stored = replace(graph, metadata={**graph.metadata, METADATA_KEY: network.record})
        onnx.save(to_onnx(stored), folder / MODEL_FILE)
        write_project(folder, _CORE, options.clock_mhz)
        write_driver(folder, decoder_layout(network, Provenance.from_metadata(graph.metadata)))
        return replace(emitted, notes=[*notes, *emitted.notes])

    def open(self, folder: Path, details: Mapping[str, Any], threads: int) -> Runner:
        return DecoderRunner(*stored_decoder(folder, details))

    def bench(self, folder: Path, details: Mapping[str, Any]) -> dict[str, Any]:
        return decoder_figures(folder, details)

    def availability(self) -> Availability:
        vitis = shutil.which("vitis_hls") or shutil.which("vitis-run")
        builds = bool(vitis and shutil.which("vivado")) and has_hls4ml()
        runs = cannot_simulate() or f"runs in {C_SIMULATION}"
        return Availability(builds, False, runs if builds else f"no Vitis HLS or Vivado; {runs}")


def stored_decoder(folder: Path, details: Mapping[str, Any]) -> tuple[Circuit, Graph]:
    graph = from_onnx(read_onnx(folder / MODEL_FILE))
    return Circuit.restore(stored_network(graph.metadata), details.get("stages", ())), graph
