"""Writes the files that the board script reads, and the script itself."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import numpy as np
import onnx

from orbitalc.analysis.envelope import Envelope
from orbitalc.analysis.rounding import half_tensors
from orbitalc.equivalence import graph_model
from orbitalc.graph import Array, Graph
from orbitalc.targets.base import MODEL_FILE
from orbitalc.targets.jetson import build_engine

SCRIPT_FILE = Path(build_engine.__file__).name


def make_vectors(reference: Graph, envelope: Envelope) -> dict[str, Array]:
    """Usual trials with their FP32 outputs, and the extreme trials whose outputs are finite."""
    model = graph_model(reference)
    ports = reference.input_port, *reference.output_ports

    def outputs_of(trials: Array) -> list[Array]:
        results = zip(*(model(trial[None]) for trial in trials), strict=True)
        return [np.concatenate(rows) for rows in results]

    withstood = np.ones(len(envelope.extreme), bool)
    for port, values in zip(ports, [envelope.extreme, *outputs_of(envelope.extreme)], strict=True):
        fits = np.abs(values) <= np.finfo(port.dtype).max
        withstood &= fits.reshape(len(values), -1).all(1)
    expected = {f"output{n}": output for n, output in enumerate(outputs_of(envelope.usual))}
    return {"trials": envelope.usual, "extreme_trials": envelope.extreme[withstood], **expected}


def write_bundle(folder: Path, vectors: dict[str, Array], tolerance: float) -> None:
    model = onnx.load(folder / MODEL_FILE)
    body, half = model.graph, half_tensors(model)
    manifest = {
        "input": body.input[0].name,
        "outputs": [port.name for port in body.output],
        "tolerance": tolerance,
        # TensorRT 8 does not take precisions from the file.
        "is_half": {name: name in half for node in body.node for name in node.output},
    }
    (folder / build_engine.MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n")
    np.savez(folder / build_engine.VECTORS_FILE, **vectors)  # type: ignore[arg-type]
    shutil.copyfile(build_engine.__file__, folder / SCRIPT_FILE)
