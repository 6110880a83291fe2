"""Writes a bundle: each candidate's model, the test vectors, and the code for the board."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from orbitalc.analysis.envelope import Envelope
from orbitalc.analysis.rounding import half_tensors
from orbitalc.equivalence import graph_model, rewrite_tolerance
from orbitalc.graph import Array, Graph
from orbitalc.passes.precision_judge import FP16_TOLERANCE
from orbitalc.targets.base import MODEL_FILE
from orbitalc.targets.jetson import board, build_engine
from orbitalc.targets.jetson.board.bundle import MANIFEST_FILE, VECTORS_FILE

SCRIPT_FILE = Path(build_engine.__file__).name
_MODULE_PREFIX = "board_"


@dataclass(frozen=True)
class Candidate:
    """`model` is `graph` as a file. It computes `reference`, but partly in FP16."""

    name: str
    file: str
    reference: Graph
    graph: Graph
    model: onnx.ModelProto
    agreement: float = 1.0  # with the float model's classes


def write_bundle(folder: Path, candidates: Sequence[Candidate], envelope: Envelope) -> None:
    """The first candidate is the one in `MODEL_FILE`."""
    assert candidates[0].file == MODEL_FILE
    vectors, entries = {"trials": envelope.usual}, {}
    withstood = np.ones(len(envelope.extreme), bool)
    for candidate in candidates:
        onnx.save(candidate.model, folder / candidate.file)
        prefix = "output" if candidate is candidates[0] else f"{candidate.name}_output"
        outputs = _outputs(candidate.reference, envelope.usual)
        vectors |= {f"{prefix}{n}": output for n, output in enumerate(outputs)}
        withstood &= _withstood(candidate.reference, envelope.extreme)
        entries[candidate.name] = {"vectors": prefix, **_entry(candidate)}
    vectors["extreme_trials"] = envelope.extreme[withstood]
    body, first = candidates[0].model.graph, candidates[0].name
    manifest = {
        "input": body.input[0].name,
        "outputs": [port.name for port in body.output],
        **entries[first],
        "candidates": {**entries, first: {}},
    }
    (folder / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2) + "\n")
    np.savez(folder / VECTORS_FILE, **vectors)  # type: ignore[arg-type]
    _copy_board_code(folder)


def _outputs(graph: Graph, trials: Array) -> list[Array]:
    model = graph_model(graph)
    results = zip(*(model(trial[None]) for trial in trials), strict=True)
    return [np.concatenate(rows) for rows in results]


def _withstood(graph: Graph, trials: Array) -> Array:
    """Whether each trial and its outputs fit the types of their ports."""
    ports, tensors = (graph.input_port, *graph.output_ports), (trials, *_outputs(graph, trials))
    fits = (np.abs(x) <= np.finfo(port.dtype).max for port, x in zip(ports, tensors, strict=True))
    return np.all([one.reshape(len(trials), -1).all(1) for one in fits], 0)


def _entry(candidate: Candidate) -> dict[str, Any]:
    nodes, half = candidate.model.graph.node, half_tensors(candidate.model)
    pairs = {node.output[0] for node in nodes if node.op_type.lower().endswith("quantizelinear")}
    return {
        "file": candidate.file,
        "tolerance": max(FP16_TOLERANCE, rewrite_tolerance(candidate.reference)),
        "agreement": candidate.agreement,
        # TensorRT 8 does not take precisions from the file.
        "is_half": {name: name in half for node in nodes for name in node.output},
        "int8_tensors": [n.output[0] for n in nodes if pairs.intersection([*n.input, *n.output])],
    }


def _copy_board_code(folder: Path) -> None:
    """The package's modules become plain ones, which the script finds beside itself."""
    modules = Path(board.__file__).parent.glob("[!_]*.py")
    sources = {f"{_MODULE_PREFIX}{path.name}": path for path in modules}
    for name, path in {SCRIPT_FILE: Path(build_engine.__file__), **sources}.items():
        code = path.read_text(encoding="utf-8").replace(f"{board.__name__}.", _MODULE_PREFIX)
        (folder / name).write_text(code, encoding="utf-8")
