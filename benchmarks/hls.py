"""Trained decoders in fixed point: agreement in C simulation, and the narrowest widths.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.hls [--models FOLDER]

--models keeps the trained models for the next run.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import orbitalc
from orbitalc.data import Reading
from orbitalc.equivalence import file_model, first_outputs, graph_model
from orbitalc.graph import Array
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.model_data import ModelData, score_count
from orbitalc.pipelines.source import open_source
from orbitalc.targets.zcu104.hls.calibration import Calibration
from orbitalc.targets.zcu104.hls.lowering import lower

SETS = {"Graz": "graz_imagery.npz", "PhysioNet": "physionet_imagery.npz", "SSVEP": "ssvep/*.npz"}
WIDTHS = range(12, 3, -1)


def real_sets() -> list[tuple[str, Path]]:
    folder = Path(os.environ["ORBITALC_TEST_DATA"], "data", "eeg")
    return [(name, path) for name, files in SETS.items() for path in sorted(folder.glob(files))]


def models_folder(description: str | None) -> Path:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", type=Path, default=None)
    return parser.parse_args().models or Path(tempfile.mkdtemp())


def trained(architecture: str, data: Path | str, folder: Path) -> Path:
    path = folder / f"{architecture}-{Path(data).stem.replace(':', '')}.onnx"
    if not path.exists():
        orbitalc.train(architecture, data=data, output=path, progress=False)
    return path


def later_session(model: Path, data: Path | str, quick: bool = False) -> tuple[Array, Array, Array]:
    """The test trials, their labels, and the float model's answers, `quick`ly if rewritten."""
    source = open_source(model, None, None)
    loaded = ModelData.load(source.graph, data, Reading())
    trials, labels = loaded.inputs[loaded.is_test], loaded.labels(score_count(source.graph))
    floats = graph_model(rewritten(source.graph)) if quick else file_model(source.model)
    return trials, labels[loaded.is_test], first_outputs(floats, trials).argmax(1)


def measure(model: Path, data: Path) -> dict[object, Array]:
    """For each test trial. The narrow widths run in the integer model, which the C++ equals."""
    trials, labels, floats = later_session(model, data)
    with tempfile.TemporaryDirectory() as output:
        artifact = orbitalc.compile(model, target="zcu104-hls", data=data, output=output)
        whole, flags = orbitalc.load(artifact).decoder.results(trials)
    figures: dict[object, Array] = {
        "bits": np.array([artifact.report["details"]["bits"]]),
        "agrees": whole.argmax(1) == floats,
        "saturated": flags.any(1),
        "float": floats == labels,
    }
    graph = rewritten(open_source(model, None, None).graph)
    calibration = Calibration(
        lower(graph), ModelData.load(graph, data, Reading()).training_inputs()
    )
    for bits in WIDTHS:
        figures[bits] = calibration.at(bits).network(trials)[0].argmax(1) == labels
    return figures


def main() -> None:
    folder = models_folder(__doc__)
    for architecture in ("eegnet", "shallow"):
        results = defaultdict(list)
        for name, data in real_sets():
            results[name].append(measure(trained(architecture, data, folder), data))
        for name, runs in results.items():
            pooled = {key: np.concatenate([run[key] for run in runs]) for key in runs[0]}
            losses = {bits: 100 * (pooled["float"].mean() - pooled[bits].mean()) for bits in WIDTHS}
            narrowest = max((bits for bits, loss in losses.items() if loss >= 1), default=3) + 1
            print(
                f"{architecture} on {name}: {pooled['bits'].min()} to {pooled['bits'].max()} bits, "
                f"{pooled['agrees'].sum()} of {len(pooled['agrees'])} agree, "
                f"{pooled['saturated'].sum()} saturate, in floats {pooled['float'].mean():.1%}; "
                f"under 1 point is lost down to {narrowest} bits:",
                *(f"{bits}: {loss:.1f}" for bits, loss in losses.items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
