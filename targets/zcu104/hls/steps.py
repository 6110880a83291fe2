"""The steps that a decoder takes to the chip, with its own classifier or with an SPLR head."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from orbitalc.errors import ModelError
from orbitalc.graph import Graph
from orbitalc.passes.drop_dropout import drop_dropout
from orbitalc.passes.fold_affine import fold_affine
from orbitalc.targets.base import Emitted, Job
from orbitalc.targets.zcu104.board_files import how_to_build
from orbitalc.targets.zcu104.hls.calibration import TOLERANCE, Calibrated, Calibration
from orbitalc.targets.zcu104.hls.circuit import Circuit, Head
from orbitalc.targets.zcu104.hls.lowering import lower
from orbitalc.targets.zcu104.hls.network import Network
from orbitalc.targets.zcu104.hls.options import Options
from orbitalc.targets.zcu104.hls.plan import Plan
from orbitalc.targets.zcu104.hls.project import write_hls
from orbitalc.targets.zcu104.reports import clock_figures, read_reports, read_synthesis
from orbitalc.targets.zcu104.vivado import HLS_FOLDER

# Without data or a stated range, the input may reach this many of its usual deviations.
_DEVIATIONS = 8
# With few bits, other trials may be off by this many times the calibration's error.
_ERROR_ALLOWANCE = 4


def planned(graph: Graph, job: Job) -> tuple[Plan, list[str]]:
    """Where convolutions merge across padding, the rewrites add terms that no stream can carry."""
    try:
        return lower(graph), []
    except ModelError:
        if job.plain_graph is None:
            raise
        plan = lower(fold_affine(drop_dropout(job.plain_graph)))
        return plan, ["The chip keeps this model's convolutions in their order, and unmerged."]


def calibrated(plan: Plan, job: Job, options: Options, least_bits: int = 0) -> Calibrated:
    trials, input_range = job.trials, None
    if not job.has_data:
        offset, deviation = np.abs(trials.mean(0)).max(), trials.std(0).mean()
        usual = float(max(_DEVIATIONS * deviation, 2 * offset))
        input_range = options.input_range or 2.0 ** round(np.log2(usual))
        trials = trials * np.float32(input_range / usual if options.input_range else 1)
    calibration = Calibration(plan, trials, input_range)
    if options.bits:
        return calibration.at(options.bits)
    return calibration.narrowest(options.agreement, least_bits)


def emit_network(
    network: Network,
    chosen: Calibrated | None,
    folder: Path,
    job: Job,
    options: Options,
    head: Head | None = None,
) -> Emitted:
    """Writes the hls4ml project. `chosen` is None if an earlier compile chose the formats."""
    limits, frugal = options.limits, not options.dsps
    circuit = Circuit.choose(network, limits, options.cycles, frugal, head or Head())
    write_hls(folder / HLS_FOLDER, circuit, options.clock_mhz)
    size, cycles = circuit.resources, circuit.cycles
    details = {
        "bits": max(stage.format.bits for stage in network.stages),
        "calibration": chosen and {"input_range": chosen.input_range, **asdict(chosen.fidelity)},
        "cycles": cycles,
        "interval": circuit.interval,
        "clock_mhz": options.clock_mhz,
        "estimated": size,
        "stages": circuit.layers,
    }
    notes = [
        *([_format_note(chosen, network.feeds_head), *_cautions(chosen)] if chosen else ()),
        f"Estimated, not synthesized: {cycles:,} cycles for a trial "
        f"({cycles / options.clock_mhz / 1000:.3g} ms at {options.clock_mhz:g} MHz), "
        f"{size['dsp']:,} DSPs, {size['bram36']:,} block RAMs and {size['lut']:,} LUTs.",
        how_to_build(job.destination, options.clock_mhz),
    ]
    error = chosen.fidelity.error if chosen else 0
    return Emitted(details, notes, max(TOLERANCE, _ERROR_ALLOWANCE * error * bool(options.bits)))


def _format_note(chosen: Calibrated, has_head: bool) -> str:
    found, network = chosen.fidelity, chosen.network
    bits = f"The data is at most {chosen.bits} bits wide"
    if chosen.input_range:
        at_risk = sum(stage is not network.input for stage in network.watched)
        risk = "no layer can overflow"
        if at_risk:
            risk = f"{at_risk} of {len(network.stages)} layers could saturate in the worst case"
        return (
            f"{bits}. For inputs within +-{chosen.input_range:g}, {risk}. A trial that saturates "
            "is flagged. --input-range changes the range, and --data gives narrower formats."
        )
    subject = "With the decoder's own classifier, " if has_head else ""
    note = (
        f"{bits}. {subject}{found.agreement:.1%} of {found.trials} calibration trials get the "
        "float model's class."
    )
    if found.saturated:
        note += f" That leaves out {found.saturated} artefacts, which saturate and are flagged."
    return note


def _cautions(chosen: Calibrated) -> Iterator[str]:
    """The check after the build passes in both cases, so the summary must speak."""
    found = chosen.fidelity
    if found.excess > 0:
        yield (
            f"{found.saturated} trials that saturate are more than artefacts would explain. Check "
            "that all trials have the same unit, and that --bits is not too low."
        )
    if found.error > TOLERANCE:
        yield (
            f"{chosen.bits} bits are few for this model: the outputs are off by up to "
            f"{found.error:.1%} of the largest, so they may not be usable."
        )


def decoder_figures(folder: Path, details: Mapping[str, Any]) -> dict[str, Any]:
    """For `bench`. What Vitis HLS and Vivado reported stands beside the estimates."""
    vivado = read_reports(folder)
    timing = clock_figures(vivado, float(details["clock_mhz"]))
    clock = timing["clock_mhz"]
    return {
        "cycles": {"trial": details["cycles"], "interval": details["interval"]},
        "cycles_are": "estimated",
        **timing,
        "latency_us": details["cycles"] / clock,
        "trials_per_second": clock * 1e6 / details["interval"],
        "stages": details["stages"],
        "estimated": details["estimated"],
        "vitis_hls": read_synthesis(folder),
        "vivado": vivado,
    }
