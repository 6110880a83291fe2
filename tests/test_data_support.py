"""Made-up trials and a way to run commands, for the tests of data and workflows."""

import csv
import io
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

from orbitalc import cli

ELECTRODES = ["C3", "Cz", "C4"]
CLASSES = ["left", "right", "feet"]
SFREQ = 128.0


def study(trials=48, seed=0):
    """The arrays of a .npz file in whole microvolts. Each class has a rhythm on one electrode."""
    random = np.random.default_rng(seed)
    y = random.permutation(trials) % len(CLASSES)
    signals = random.normal(0, 20, (trials, len(ELECTRODES), 128)) + random.normal(0, 90, (3, 1))
    phases = random.uniform(0, 7, (trials, 1))
    signals[np.arange(trials), y] += 50 * np.sin(2 * np.pi * 11 * np.arange(128) / SFREQ + phases)
    return {
        "X": signals.round().astype(np.int16),
        "y": y,
        "session": (np.arange(trials) >= trials * 3 // 4).astype(int),
        "sfreq": SFREQ,
        "unit": "uV",
        "ch_names": ELECTRODES,
        "class_names": CLASSES,
    }


def changed(arrays, **changes):
    """A value of None removes its key."""
    return {key: value for key, value in (arrays | changes).items() if value is not None}


def saved(path, arrays):
    np.savez(path, **arrays)
    return path


def weights(path):
    tensors = onnx.load(path).graph.initializer
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}


@dataclass
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return list(csv.DictReader(io.StringIO(self.stdout)))


def command(capsys, *words):
    """Runs the command line in this process, which spares each test the imports."""
    capsys.readouterr()
    code = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["orbitalc", *map(str, words)])
        try:
            cli.main()
        except SystemExit as stop:
            code = stop.code
    return Finished(code, *capsys.readouterr())
