"""What the targets that write C or CUDA files have in common."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path

import jinja2
import numpy as np
import onnx

from orbitalc.codegen.c_syntax import c_comment
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Array, Graph
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.targets.base import MODEL_FILE

_BYTES_PER_LINE = 1024


def stored_graph(folder: Path) -> Graph:
    """Code is always generated from the artifact's file, so that a compile and a load agree."""
    return _imported(read_onnx(folder / MODEL_FILE).SerializeToString())


@lru_cache(maxsize=1)  # a compile emits, and then loads what it emitted
def _imported(model: bytes) -> Graph:
    return canonicalize(from_onnx(onnx.load_from_string(model)))


def templates_of(package: str) -> jinja2.Environment:
    templates = jinja2.Environment(loader=jinja2.PackageLoader(package), keep_trailing_newline=True)
    templates.filters.update(
        comment=c_comment, doubles=lambda values: ", ".join(repr(float(x)) for x in values)
    )
    return templates


def c_prefix(name: str) -> str:
    """A model's name as the start of a C identifier."""
    word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:48]
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def describe_ports(graph: Graph) -> list[dict[str, object]]:
    """The input and each output, as a header presents them."""
    count = len(graph.outputs)
    outputs = [f"output{at}" if count > 1 else "output" for at in range(count)]
    nodes, declared = (graph.input, *graph.outputs), (graph.input_port, *graph.output_ports)
    return [
        {
            "argument": argument,
            "declaration": f"{'const ' * (argument == 'input')}float *{argument}",
            "size": node.size,
            "description": c_comment(f"{port.name[:40]}: {' x '.join(map(str, node.shape))}"),
        }
        for argument, node, port in zip(["input", *outputs], nodes, declared, strict=True)
    ]


def write_string_literal(path: Path, values: Array) -> None:
    """Compilers read bytes in a string far faster than a list of floats."""
    escapes, data = np.array([b"\\%03o" % byte for byte in range(256)]), values.view(np.uint8)
    with path.open("wb") as file:
        for start in range(0, len(data), _BYTES_PER_LINE):
            file.write(b'"%s"\n' % escapes[data[start : start + _BYTES_PER_LINE]].tobytes())
