"""Reads one candidate of a bundle: its model, its precisions and its test vectors."""

from __future__ import annotations

import json
import zipfile
from pathlib import Path

import numpy as np

from orbitalc.targets.jetson.board.errors import BoardError

MODEL_FILE, MANIFEST_FILE, VECTORS_FILE = "model.onnx", "bundle.json", "vectors.npz"
FP16 = "fp16"  # the candidate that every bundle has
_DAMAGE = OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile


class Bundle:
    """By default, the candidate in `MODEL_FILE`. `candidates` names them all, that one first."""

    def __init__(self, folder: str | Path, candidate: str | None = None) -> None:
        self.folder = Path(folder)
        try:
            manifest = json.loads(Path(folder, MANIFEST_FILE).read_bytes())
            # A candidate lists only what differs from the first.
            differences = dict(dict(manifest).get("candidates", {FP16: {}}))
            self.candidates = list(differences)
            self.name = candidate or self.candidates[0]
            if self.name not in differences:
                choices = ", ".join(self.candidates)
                raise BoardError(f"there is no candidate {self.name!r}; choose from {choices}")
            own = {**manifest, **differences[self.name]}
            self.file = Path(own.get("file", MODEL_FILE)).name
            self.model = Path(folder, self.file).read_bytes()
            self.input_name, self.output_names = own["input"], own["outputs"]
            self.tolerance, self.is_half = float(own["tolerance"]), dict(own["is_half"])
            self.int8_tensors = list(own.get("int8_tensors", ()))
            # The share of the compile's trials on which it gave the float model's class.
            self.agreement = float(own.get("agreement", 1))
            with np.load(Path(folder, VECTORS_FILE), allow_pickle=False) as vectors:
                self.trials, self.extreme_trials = vectors["trials"], vectors["extreme_trials"]
                prefix = own.get("vectors", "output")
                self.expected = [vectors[f"{prefix}{n}"] for n in range(len(self.output_names))]
        except _DAMAGE as error:
            raise BoardError(f"the bundle in {folder} is incomplete or damaged: {error}") from None
