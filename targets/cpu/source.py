"""The C files for a graph."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import jinja2
import numpy as np

from orbitalc.codegen.c_program import c_comment, render_program
from orbitalc.codegen.lower import lower
from orbitalc.codegen.machine import Machine
from orbitalc.graph import Array, Graph

_BYTES_PER_LINE = 1024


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
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), keep_trailing_newline=True
        )
        self._templates.globals.update(
            prefix=prefix,
            machine=machine,
            program=self._program,
            ports=ports,
            parameters=", ".join(parameters),
        )

    def write(self, folder: Path) -> None:
        """Writes model.h, model.c and model_constants.inc."""
        self._render("model.h", folder)
        self._render("model.c", folder)
        with (folder / "model_constants.inc").open("wb") as file:
            file.writelines(_string_literal(self._program.constants))

    def write_python_bridge(self, folder: Path) -> Path:
        """Writes a file that includes model.c, and returns its path."""
        return self._render("python_bridge.c", folder)

    def _render(self, name: str, folder: Path) -> Path:
        (folder / name).write_text(self._templates.get_template(name).render(), encoding="ascii")
        return folder / name


def _string_literal(values: Array) -> Iterator[bytes]:
    """Compilers read bytes in a string far faster than a list of floats."""
    escapes, data = np.array([b"\\%03o" % byte for byte in range(256)]), values.view(np.uint8)
    for start in range(0, len(data), _BYTES_PER_LINE):
        yield b'"%s"\n' % escapes[data[start : start + _BYTES_PER_LINE]].tobytes()
