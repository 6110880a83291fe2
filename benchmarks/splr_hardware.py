"""Simulates and synthesizes each SPLR-ELM core at full size. Needs Verilator and Yosys.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.splr_hardware [CORE ...]

Each core starts blank, learns MNIST for its epochs and answers the test frames. Every answer, every
score and the final weights must equal the integer model's.
"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import orbitalc
from benchmarks.peers import print_heading, print_row
from benchmarks.splr import LARGEST, PAPER_TEST, Frames
from orbitalc.splr.readout import Readout

CORES: dict[str, tuple[dict[str, Any], int | None]] = {
    "dense": ({"epochs": 1}, None),
    "conv": ({"hidden": "conv", "epochs": 1}, None),
    "wide": ({"hidden": "conv", "epochs": 1}, 56),
    "paper": ({"recipe": "paper"}, None),
    "largest": (LARGEST | {"epochs": 1}, 373),
}


def whole_run(model: orbitalc.SPLRClassifier, artifact: Any, frames: Frames) -> int:
    """The number of frames compared."""
    elm, core, random = model.elm_, orbitalc.load(artifact).core, np.random.default_rng(0)
    elm.readout.restore(Readout(elm.settings, elm.classes, elm.layer.units).state)
    core.clear()
    for _ in range(elm.settings.epochs):
        order = random.permutation(len(frames.labels))
        lesson = frames.training[order], frames.labels[order]
        np.testing.assert_array_equal(core.learn(*lesson), elm.learn(*lesson))
    np.testing.assert_array_equal(core.scores(frames.test), elm.scores(frames.test))
    np.testing.assert_equal(core.state, elm.readout.state)
    return core.counters["frames"]


def main() -> None:
    print_heading(
        "core", "equal frames", "cycles", "LUTs", "flip-flops", "BRAMs", "DSPs", "estimate"
    )
    for name in sys.argv[1:] or CORES:
        settings, cycles = CORES[name]
        frames = Frames.load("mnist", PAPER_TEST if name in ("paper", "largest") else None)
        model = frames.fitted(0, **settings)
        with tempfile.TemporaryDirectory() as folder:
            file, output = model.save(Path(folder, "elm.onnx")), Path(folder, "core")
            artifact = orbitalc.compile(file, target="zcu104-splr", cycles=cycles, output=output)
            compared, figures = whole_run(model, artifact, frames), orbitalc.bench(artifact)
        counts = [figures["yosys"][kind] for kind in ("lut", "ff", "bram36", "dsp")]
        numbers = compared, figures["cycles"]["learning"], *counts, figures["estimated"]["lut"]
        print_row(name, *(f"{number:,g}" for number in numbers))


if __name__ == "__main__":
    main()
