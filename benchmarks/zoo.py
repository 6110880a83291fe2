"""The cpu target against the faster of ONNX Runtime and OpenVINO, on every zoo architecture."""

from __future__ import annotations

import os
import platform
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import numpy as np

import orbitalc
from benchmarks.peers import (
    Run,
    median_microseconds,
    models_folder,
    noise,
    peers,
    print_heading,
    print_row,
)
from orbitalc.graph import Array
from tests.support import FFT_MODELS

BATCH = 256
CORES = len(os.sched_getaffinity(0))


def batch_seconds(copies: list[Run], trials: Array) -> float:
    """The files fix the batch at 1, so a peer runs one copy on each core."""

    def work(run: Run, share: Array) -> None:
        for trial in share:
            run(trial[None])

    with ThreadPoolExecutor(CORES) as pool:
        start = time.perf_counter()
        list(pool.map(work, copies, np.array_split(trials, CORES)))
        return time.perf_counter() - start


def measure(path: Path, scratch: Path) -> list[float]:
    """Prints a row, and returns its three ratios."""
    start = time.perf_counter()
    artifact = orbitalc.compile(path, target="cpu", output=scratch / "native")
    compiling = time.perf_counter() - start
    native = narrow = orbitalc.load(artifact, threads=1)
    if platform.machine() == "x86_64":
        with patch.dict(os.environ, CC="cc -march=x86-64-v3"):
            narrow = orbitalc.load(artifact, threads=1)
    copies = [peers(path, native.input_shape) for _ in range(CORES)]
    trials = noise(BATCH, native.input_shape)
    times = median_microseconds({"cpu": native, "avx2": narrow, **copies[0]}, trials[:1], seconds=3)
    peer = min(copies[0], key=times.__getitem__)

    repeats = 3 if times[peer] < 5000 else 1
    theirs = min(batch_seconds([copy[peer] for copy in copies], trials) for _ in range(repeats))
    ours = median_microseconds({"": orbitalc.load(artifact)}, trials, seconds=0.5)[""] / 1e6
    ratios = [times[peer] / times["cpu"], times[peer] / times["avx2"], theirs / ours]
    stages = artifact.report["stages"]
    print_row(
        path.name.split(".")[0],
        f"{stages['source']['macs'] / stages['rewritten']['macs']:.1f}x",
        f"{times[peer]:,.0f}{'' if peer == 'ONNX Runtime' else ' (OpenVINO)'}",
        f"{times['cpu']:,.0f}",
        *(f"{ratio:.1f}x" for ratio in ratios),
        f"{compiling:.1f}",
    )
    return ratios


def main() -> None:
    ratios = "speed-up", "AVX2 only", f"batch {BATCH}, {CORES} cores"
    print_heading("model", "fewer multiply-adds", "peer, us", "`cpu`, us", *ratios, "compile, s")
    paths = sorted((models_folder() / "zoo").glob("*.dynamo.onnx"))
    with_fft = [path for path in paths if f"zoo/{path.name}" in FFT_MODELS]
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, ORBITALC_CACHE=folder):
        rows = [measure(path, Path(folder)) for path in paths if path not in with_fft]
        means = (f"**{statistics.geometric_mean(c):.1f}x**" for c in zip(*rows, strict=True))
        print_row("**geometric mean**", "", "", "", *means, "")
        for path in with_fft:
            measure(path, Path(folder))


if __name__ == "__main__":
    main()
