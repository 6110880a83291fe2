"""Opens whatever a user hands over as a model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from orbitalc.analysis.signals import probe_trials
from orbitalc.equivalence import compare, file_model, graph_model, tolerance_of
from orbitalc.errors import InputError, ModelError
from orbitalc.export import with_free_batch
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Array, Graph
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.waiting import slow_step


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None
    model: onnx.ModelProto
    graph: Graph


def open_source(model: Any, example_input: Any, input_shape: Sequence[int] | None) -> Source:
    """`model` is the path of an ONNX or `.pt2` file, or a `torch.nn.Module`."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        proto = _read_file(path)
        if example_input is not None and not hasattr(example_input, "shape"):
            raise InputError(f"example_input must be an array, not {example_input!r}")
        input_shape = input_shape if example_input is None else tuple(example_input.shape[1:])
        return Source(path.stem, path, proto, canonicalize(from_onnx(proto, input_shape)))
    with slow_step("Exporting the module from PyTorch"):
        from orbitalc.frontend.torch_export import export_module

        proto = export_module(model, example_input)
    # A module takes any batch, whatever size it was exported with.
    graph = with_free_batch(canonicalize(from_onnx(proto)))
    return Source(type(model).__name__, None, proto, graph)


def _read_file(path: Path) -> onnx.ModelProto:
    if path.suffix.lower() != ".pt2":
        return read_onnx(path)
    with slow_step("Reading the program with PyTorch"):
        from orbitalc.frontend.torch_export import read_pt2

        return read_pt2(path)


def check_import(source: Source, trials: Array | None = None) -> Sequence[Array]:
    """Checks the graph against the file, and returns the file's outputs."""
    trials = probe_trials(source.graph, 3) if trials is None else trials
    expected = file_model(source.model)(trials)
    imported, tolerance = graph_model(source.graph), tolerance_of(source.model)
    result = compare(expected, imported, trials, tolerance)
    if not result.passed and source.graph.input_port.batch != 1:
        alone = file_model(source.model)(trials[:1])
        if not compare([output[:1] for output in expected], lambda _: alone, trials[:1]).passed:
            raise ModelError(
                "a trial's output depends on the other trials in its batch; "
                "the first axis of the input must count independent trials"
            )
    result.require("the imported graph")
    return expected
