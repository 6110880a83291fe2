"""CPU time and peak memory of every command and public function, from tiny to large inputs.

The cases of one size run in order in one folder, on one cache that starts empty. Later ones use
the models and artifacts of earlier ones, so `--only` needs a `--folder` that holds those.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.peers import print_heading, print_row
from benchmarks.processes import python_cost

# Trials, electrodes and samples.
SIZES = {
    "tiny": (32, 3, 128),
    "usual": (576, 22, 1125),
    "electrodes": (576, 128, 1125),
    "window": (576, 22, 7500),
    "trials": (10_000, 22, 1125),
}
# An SPLR-ELM takes small frames, so it gets this share of each window.
_FRAME_STRIDE = 32
_SFREQ, _CLASSES = 250, 4
_STUDY = """
seeds = [0]
epochs = 1
recovery_epochs = 1
reductions = [0.25]
recoveries = ["clean"]
focus = "S25-clean"
sweep = []

[[datasets]]
name = "corners"
data = "trials.npz"
subjects = [1]
"""


def command(line: str) -> list[str]:
    return ["-m", "orbitalc", *shlex.split(line)]


def function(code: str, arrays: str | None = "trials.npz") -> list[str]:
    """`code` finds all trials as X and y. Their scale is that of network inputs."""
    reading = f"file = numpy.load({arrays!r}); X, y = file['X'], file['y']; " if arrays else ""
    return ["-c", f"import numpy, orbitalc; {reading}{code}"]


def compiles(target: str, needs_data: bool = False) -> dict[str, list[str]]:
    """Recovery is the same for all targets, so it has a case of its own."""
    line = f"compile eegnet.onnx --target {target}"
    pruned = f"{line} --prune 0.25 --data trials.npz --recover none -o {target}-pruned"
    bare = {} if needs_data else {f"compile {target}": command(f"{line} -o {target}")}
    return {**bare, f"compile {target} --prune --data": command(pruned)}


CASES = {
    "--help": command("--help"),
    "targets": command("targets"),
    "train eegnet": command("train eegnet --data trials.npz --epochs 1 -o eegnet.onnx"),
    "train shallow": command("train shallow --data trials.npz --epochs 1 -o shallow.onnx"),
    "train splr-elm": command("train splr-elm --data frames.npz --epochs 1 -o elm.onnx"),
    "inspect": command("inspect eegnet.onnx"),
    **compiles("onnx"),
    **compiles("cpu"),
    "compile cpu --prune": command("compile eegnet.onnx --target cpu --prune 0.25 -o cpu-blind"),
    "compile cpu, recovering": command(
        "compile eegnet.onnx --target cpu --prune 0.25 --data trials.npz --epochs 1 -o recovered"
    ),
    **compiles("cuda"),
    **compiles("jetson-fp16"),
    **compiles("jetson-int8", needs_data=True),
    "compile jetson-int8 --qat": command(
        "compile eegnet.onnx --target jetson-int8 --data trials.npz --qat --epochs 1 -o qat"
    ),
    **compiles("zcu104-hls"),
    "compile zcu104-splr": command("compile elm.onnx --target zcu104-splr -o zcu104-splr"),
    "verify --data": command("verify cpu --data trials.npz"),
    "bench": command("bench cpu"),
    "predict": command("predict cpu --data trials.npz"),
    "predict, ONNX file": command("predict eegnet.onnx --data trials.npz"),
    "predict, recording": command("predict cpu --data trials_raw.fif"),
    "evaluate": command("evaluate cpu --data trials.npz"),
    "search": command(
        "search eegnet.onnx --data trials.npz --epochs 1 --reductions 0.25 --recoveries clean "
        "--sweep 0.005 --workers 1 -o search"
    ),
    "study": command("study study.toml --workers 1 -o study"),
    "preprocess": function("orbitalc.preprocess('cpu', X)"),
    "load cpu": function("orbitalc.load('cpu')(X)"),
    "load onnx": function("orbitalc.load('onnx')(X)"),
    "load jetson-fp16": function("orbitalc.load('jetson-fp16')(X)"),
    "load jetson-int8": function("orbitalc.load('jetson-int8-pruned')(X)"),
    "load zcu104-hls": function("orbitalc.load('zcu104-hls-pruned')(X[:32])"),
    "load zcu104-splr": function("orbitalc.load('zcu104-splr')(X[:32])", "frames.npz"),
    "to_torch": function("orbitalc.to_torch('eegnet.onnx')", None),
    "attack": function("orbitalc.attack('eegnet.onnx', X, numpy.eye(4)[y])"),
    "TorchAttack": function(
        "orbitalc.attack('eegnet.onnx', X[:32], numpy.eye(4)[y[:32]], orbitalc.TorchAttack('FGSM'))"
    ),
    "SPLRClassifier": function(
        "elm = orbitalc.SPLRClassifier(epochs=1).fit(X, y).partial_fit(X, y); elm.predict(X); "
        "elm.load(elm.save('classifier.onnx'))",
        "frames.npz",
    ),
}


def write_inputs(folder: Path, count: int, electrodes: int, samples: int) -> None:
    """Two sessions of noise, in which each class has a rhythm and a topography of its own."""
    import mne

    random, labels = np.random.default_rng(0), np.arange(count) % _CLASSES
    trials = random.standard_normal((count, electrodes, samples), np.float32)
    topographies, times = random.standard_normal((_CLASSES, electrodes, 1)), np.arange(samples)
    for trial, label in zip(trials, labels, strict=True):
        phases = 2 * np.pi * ((8 + 4 * label) * times / _SFREQ + random.uniform())
        trial += 0.3 * topographies[label] * np.sin(phases)
    facts = {"y": labels, "session": np.arange(count) >= count // 2}
    np.savez(folder / "trials.npz", X=trials, sfreq=_SFREQ, unit="uV", **facts)
    np.savez(folder / "frames.npz", X=trials[..., ::_FRAME_STRIDE], **facts)
    volts = np.concatenate(trials, axis=1, dtype=float)
    volts *= 1e-6
    raw = mne.io.RawArray(volts, mne.create_info(electrodes, _SFREQ, "eeg"), verbose="error")
    raw.set_annotations(mne.Annotations(np.arange(count) * samples / _SFREQ, 0, labels.astype(str)))
    raw.save(folder / "trials_raw.fif", overwrite=True, verbose="error")
    (folder / "study.toml").write_text(_STUDY)


def measured(arguments: list[str], folder: Path, limit: int) -> str:
    if "-o" in arguments:  # a search or a study would resume
        shutil.rmtree(folder / arguments[arguments.index("-o") + 1], ignore_errors=True)
    cost = python_cost(arguments, folder, folder / "cache", limit)
    if cost.status < 0 and cost.cpu_seconds > limit - 1:
        return f"over {limit}"
    if cost.status:
        print(f"{folder.name}: {shlex.join(arguments)}: {cost.messages[-500:]}", file=sys.stderr)
        return "refused" if cost.status == 2 else "failed"
    return f"{cost.cpu_seconds:.{int(cost.cpu_seconds < 10)}f} / {cost.megabytes:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--limit", type=int, default=120, help="CPU seconds for each process")
    parser.add_argument("--folder", type=Path, help="keeps inputs, models and caches")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # idle threads spin, which would count as CPU time
    with tempfile.TemporaryDirectory() as scratch:
        folders = {size: Path(options.folder or scratch, size).resolve() for size in options.sizes}
        for size, folder in folders.items():
            if not (folder / "study.toml").exists():
                folder.mkdir(parents=True, exist_ok=True)
                write_inputs(folder, *SIZES[size])
        print_heading("CPU seconds / peak MB", *folders)
        for name, arguments in CASES.items():
            if re.search(options.only, name):
                print_row(name, *(measured(arguments, x, options.limit) for x in folders.values()))


if __name__ == "__main__":
    main()
