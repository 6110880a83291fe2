"""Certified accuracy beside the union attack's on real recordings, and the time it takes.

    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.certificates [--architecture shallow]

Models are trained once, and kept in the folder that --models names.
"""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path

import numpy as np

import orbitalc
from orbitalc.analysis.logits import logits_graph
from orbitalc.data import Reading
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.model_data import ModelData, score_count
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import assess
from orbitalc.robustness.certificates import certify
from orbitalc.training import ARCHITECTURES, RECIPES

SETS = {
    "ssvep": "ssvep/subject*.npz",
    "graz": "graz_imagery.npz",
    "physionet": "physionet_imagery.npz",
}


def model_for(data: Path, architecture: str, recipe: str, prune: float, folder: Path) -> Path:
    whole = folder / f"{architecture}-{data.stem}-{recipe}.onnx"
    if not whole.exists():
        orbitalc.train(architecture, str(data), recipe=recipe, output=whole, progress=False)
    if not prune:
        return whole
    pruned = folder / f"{whole.stem}-{prune}"
    if not pruned.exists():
        settings = {"data": str(data), "recipe": recipe, "recover": "clean", "progress": False}
        orbitalc.compile(whole, target="onnx", prune=prune, output=pruned, **settings)
    return pruned / "model.onnx"


def measure(model: Path, data: Path, eps: float) -> list[float]:
    """The counts of test, clean, robust and certified trials, and the CPU seconds to certify."""
    graph = open_source(model, None, None).graph
    loaded = ModelData.load(graph, str(data), Reading())
    rows = loaded.rows("test")
    trials, labels = loaded.inputs[rows], loaded.labels(score_count(graph))[rows]
    verdicts = assess(graph, trials, labels, eps, threads=1)
    clean, logits, start = verdicts.clean, rewritten(logits_graph(graph)), time.process_time()
    certify(logits, trials[clean], labels[clean], eps, 1)
    seconds = time.process_time() - start
    return [len(rows), clean.sum(), verdicts.robust.sum(), verdicts.certified.sum(), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", choices=ARCHITECTURES, default="eegnet")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--prune", nargs="+", type=float, default=[0.0, 0.25])
    parser.add_argument("--eps", type=float, default=0.005)
    parser.add_argument("--models", type=Path, default=Path("build", "certificates"))
    options = parser.parse_args()
    folder = Path(os.environ.get("ORBITALC_TEST_DATA", ""), "data", "eeg")
    if not folder.is_dir():
        parser.error("set ORBITALC_TEST_DATA to the folder of real models and data")
    print("| data | recipe | pruned | trials | clean | union | certified | gap | ms a trial |")
    for name in options.sets:
        files = sorted(folder.glob(SETS[name]))
        for recipe, prune in ((r, p) for r in options.recipes for p in options.prune):
            settings = options.architecture, recipe, prune, options.models
            results = [measure(model_for(data, *settings), data, options.eps) for data in files]
            trials, clean, robust, certified, seconds = np.sum(results, 0)
            counts = " | ".join(f"{count:.0f}" for count in (trials, clean, robust, certified))
            figures = f"{100 * (robust - certified) / trials:.1f} | {1000 * seconds / trials:.1f}"
            print(f"| {name} | {recipe} | {prune:.0%} | {counts} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
