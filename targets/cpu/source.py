"""The C files for a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from orbitalc.codegen.c_program import c_comment, render_program
from orbitalc.codegen.lower import lower
from orbitalc.codegen.machine import Machine
from orbitalc.graph import Array, Graph

_BYTES_PER_LINE = 1024
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), keep_trailing_newline=True
)
_TEMPLATES.filters.update(
    comment=c_comment, doubles=lambda values: ", ".join(repr(float(value)) for value in values)
)


def c_prefix(name: str) -> str:
    """A model's name as the start of a C identifier."""
    word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:48]
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


class CSource:
    def __init__(self, graph: Graph, machine: Machine, prefix: str = "model") -> None:
        self._program = render_program(lower(graph, machine), machine)
        self.workspace_bytes = 4 * self._program.arena_floats
        self.constant_bytes = self._program.constants.nbytes
        count = len(graph.outputs)
        outputs = [f"output{at}" if count > 1 else "output" for at in range(count)]
        nodes, declared = (graph.input, *graph.outputs), (graph.input_port, *graph.output_ports)
        ports = [
            {
                "argument": argument,
                "size": node.size,
                "description": c_comment(f"{port.name[:40]}: {' x '.join(map(str, node.shape))}"),
            }
            for argument, node, port in zip(["input", *outputs], nodes, declared, strict=True)
        ]
        parameters = ["const float *input", *(f"float *{name}" for name in outputs)]
        parameters += ["size_t trials", f"{prefix}_workspace *workspace"]
        self._facts = {
            "prefix": prefix,
            "machine": machine,
            "program": self._program,
            "ports": ports,
            "parameters": ", ".join(parameters),
        }

    def write(self, folder: Path) -> None:
        """Writes model.h, model.c and model_constants.inc."""
        write_template("model.h", folder, **self._facts)
        write_template("model.c", folder, **self._facts)
        with (folder / "model_constants.inc").open("wb") as file:
            file.writelines(_string_literal(self._program.constants))

    def write_python_bridge(self, folder: Path) -> Path:
        """Writes a file that includes model.c, and returns its path."""
        return write_template("python_bridge.c", folder, **self._facts)


def write_template(name: str, folder: Path, **facts: Any) -> Path:
    (folder / name).write_text(_TEMPLATES.get_template(name).render(facts), encoding="ascii")
    return folder / name


def _string_literal(values: Array) -> Iterator[bytes]:
    """Compilers read bytes in a string far faster than a list of floats."""
    escapes, data = np.array([b"\\%03o" % byte for byte in range(256)]), values.view(np.uint8)
    for start in range(0, len(data), _BYTES_PER_LINE):
        yield b'"%s"\n' % escapes[data[start : start + _BYTES_PER_LINE]].tobytes()
