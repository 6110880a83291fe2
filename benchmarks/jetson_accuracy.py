"""How often a Jetson's files keep the class, with their rounding simulated.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.jetson_accuracy int8 [--architecture shallow]
    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.jetson_accuracy fp16 [--zoo TIDNet]

`int8` trains, prunes, recovers and runs QAT on each real set, and pools the test trials. `fp16`
runs each zoo architecture on windows of recorded EEG, standardized and in microvolts.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx

import orbitalc
from orbitalc.analysis.rounding import with_real_rounding
from orbitalc.data import Reading
from orbitalc.equivalence import file_model, first_outputs
from orbitalc.graph import Array
from orbitalc.pipelines.model_data import ModelData, score_count
from orbitalc.pipelines.source import open_source
from orbitalc.training import ARCHITECTURES

_INT8_FILES = {
    "float": "pruned.onnx",
    "trained": "quantized.onnx",
    "mixed": "model.onnx",
    "fp16": "model-fp16.onnx",
    "int8": "model-int8.onnx",
}
_DEVIATIONS = {"standardized": 1, "microvolts": 30}


def classes(path: Path, trials: Array) -> Array:
    return first_outputs(file_model(with_real_rounding(onnx.load(path))), trials).argmax(1)


def answers_in_test(model: Path, data: Path, share: float, folder: Path) -> dict[str, Array]:
    settings = {"prune": share, "data": data, "qat": True, "progress": False}
    orbitalc.compile(model, target="jetson-int8", output=folder, **settings)
    graph = open_source(model, None, None).graph
    loaded = ModelData.load(graph, data, Reading())
    trials, labels = loaded.inputs[loaded.is_test], loaded.labels(score_count(graph))
    answers = {name: classes(folder / file, trials) for name, file in _INT8_FILES.items()}
    return {**answers, "labels": labels[loaded.is_test]}


def report_int8(shared: Path, architecture: str, shares: list[float], models: Path) -> None:
    sets = {models / f"{architecture}-{p.stem}.onnx": p for p in shared.glob("data/eeg/**/*.npz")}
    for model, data in sets.items():
        if not model.exists():
            orbitalc.train(architecture, data, output=model, progress=False)
    pairs = [("mixed", "trained"), *((name, "float") for name in ("mixed", "fp16", "int8"))]
    for share in shares:
        runs = [
            answers_in_test(model, data, share, models / "bundle") for model, data in sets.items()
        ]
        pooled = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
        print(
            f"{architecture}, --prune {share}, {len(pooled['labels'])} trials of {len(runs)} sets"
        )
        for one, other in (*pairs, *((name, "labels") for name in _INT8_FILES)):
            print(f"  {one} = {other}: {np.mean(pooled[one] == pooled[other]):.2%}", flush=True)


def report_fp16(shared: Path, names: list[str], count: int, scratch: Path) -> None:
    recorded = np.load(shared / "data" / "eeg" / "physionet_imagery.npz")["X"][:, :22]
    recorded = np.concatenate(recorded - recorded.mean(2, keepdims=True), 1)
    starts = np.linspace(0, recorded.shape[1] - 1125, count).astype(int)
    windows = np.stack([recorded[:, at : at + 1125] for at in starts]) / recorded.std()
    changed = []
    zoo = shared / "models" / "zoo"
    for path in (path for name in names for path in sorted(zoo.glob(f"{name}*.[bd]*.onnx"))):
        artifact = orbitalc.compile(path, target="jetson-fp16", output=scratch / "half")
        half = orbitalc.load(artifact, threads=1)
        full = orbitalc.load(orbitalc.compile(path, target="cpu", output=scratch / "full"), 1)
        for deviation in _DEVIATIONS.values():
            trials = (windows * deviation).astype(np.float32).reshape(-1, *half.input_shape)
            ours, wanted = (first_outputs(one.run, trials).argmax(1) for one in (half, full))
            changed.append(np.count_nonzero(ours != wanted))
        counts = dict(zip(_DEVIATIONS, map(int, changed[-2:]), strict=True))
        share = artifact.report["details"]["fp16_share"]
        print(f"{path.stem}, {share:.1%} in FP16: of {count}, these change: {counts}", flush=True)
    print(f"Agreement: {1 - np.mean(changed) / count:.3%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precision", choices=["int8", "fp16"])
    parser.add_argument("--architecture", choices=ARCHITECTURES, default="eegnet")
    parser.add_argument("--prune", type=float, nargs="+", default=[0.25, 0.5])
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained models")
    parser.add_argument("--zoo", nargs="+", default=[""], help="only these architectures")
    parser.add_argument("--windows", type=int, default=1000)
    options = parser.parse_args()
    shared = Path(os.environ.get("ORBITALC_TEST_DATA", ""))
    if not (shared / "data" / "eeg").is_dir():
        parser.error("set ORBITALC_TEST_DATA to the folder of real models and data")
    with tempfile.TemporaryDirectory() as scratch:
        if options.precision == "fp16":
            report_fp16(shared, options.zoo, options.windows, Path(scratch))
        else:
            models = options.models or Path(scratch)
            report_int8(shared, options.architecture, options.prune, models)


if __name__ == "__main__":
    main()
