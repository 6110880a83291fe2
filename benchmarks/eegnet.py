"""EEGNet at batch 1 on one thread: against the peers, at other sizes, pruned, and to compile."""

from __future__ import annotations

import statistics
import sys
import tempfile
from pathlib import Path

import orbitalc
from benchmarks.peers import (
    median_microseconds,
    models_folder,
    noise,
    onnx_runtime,
    peers,
    print_heading,
    print_row,
)
from benchmarks.processes import python_cost
from tests.decoders import eegnet

# Electrodes, samples, F1, D, F2 and taps.
SIZES = [
    (19, 750, 7, 2, 13, 63),
    (33, 1001, 5, 3, 15, 125),
    (63, 481, 9, 1, 11, 81),
    (13, 2049, 11, 2, 21, 32),
    (3, 576, 8, 2, 16, 64),
]


def against_peers(label: str, path: Path, scratch: Path) -> None:
    cpu = orbitalc.load(orbitalc.compile(path, target="cpu", output=scratch / "cpu"), threads=1)
    rewritten = orbitalc.compile(path, target="onnx", output=scratch / "onnx").path / "model.onnx"
    others = peers(path, cpu.input_shape)
    runs = {"cpu": cpu, "onnx": onnx_runtime(rewritten), **others}
    times = median_microseconds(runs, noise(1, cpu.input_shape), seconds=4)
    best = min(times[name] for name in others)
    ours = (f"{times[name]:.1f} ({best / times[name]:.1f}x)" for name in ("onnx", "cpu"))
    print_row(label, *(f"{times[name]:.0f}" for name in others), *ours)


def pruned(path: Path, scratch: Path) -> None:
    runs = {
        f"{share}": orbitalc.load(
            orbitalc.compile(path, target="cpu", prune=share, output=scratch / "cpu"), threads=1
        )
        for share in (0, 0.25, 0.5)
    }
    times = median_microseconds(runs, noise(1, runs["0"].input_shape), seconds=3)
    print_heading("`--prune`", "`cpu`, us", "time saved")
    for share, microseconds in times.items():
        print_row(share, f"{microseconds:.1f}", f"{1 - microseconds / times['0']:.0%}")


def command_cost(arguments: list[str], scratch: Path) -> tuple[float, float]:
    """Seconds and peak megabytes, the C compiler's included, with nothing cached."""
    cost = python_cost(["-m", "orbitalc", *arguments], scratch, Path(tempfile.mkdtemp(dir=scratch)))
    if cost.status:
        sys.exit(cost.messages)
    return cost.wall_seconds, cost.megabytes


def main() -> None:
    path = (models_folder() / "zoo/EEGNet.batchnorm.onnx").resolve()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        columns = "ONNX Runtime", "OpenVINO", "`onnx` in ONNX Runtime", "`cpu`"
        print_heading("electrodes x samples, F1, D, F2, taps", *columns)
        against_peers("22 x 1125, 8, 2, 16, 64", path, scratch)
        for size in SIZES:
            label = f"{size[0]} x {', '.join(map(str, size[1:]))}"
            against_peers(label, eegnet(*size).save(scratch / "other.onnx"), scratch)
        pruned(path, scratch)

        print_heading("command", "seconds", "peak MB")
        commands = {"--help": ["--help"]}
        for target in ("cpu", "jetson-fp16"):
            options = ["--prune", "0.25", "--target", target]
            commands[f"compile {' '.join(options)}"] = ["compile", str(path), *options]
        for label, arguments in commands.items():
            seconds, megabytes = zip(
                *(command_cost(arguments, scratch) for _ in range(3)), strict=True
            )
            print_row(f"`{label}`", f"{statistics.median(seconds):.2f}", f"{max(megabytes):.0f}")


if __name__ == "__main__":
    main()
