"""Writes the C files for a graph."""

from __future__ import annotations

import re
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


def write_source(graph: Graph, machine: Machine, prefix: str, folder: Path) -> dict[str, int]:
    """Returns the sizes of the workspace and of the constants."""
    program = render_program(lower(graph, machine), machine)
    several = len(graph.outputs) > 1
    arguments = [
        "input",
        *(f"output{at}" if several else "output" for at in range(len(graph.outputs))),
    ]
    nodes, declared = (graph.input, *graph.outputs), (graph.input_port, *graph.output_ports)
    ports = [
        {
            "argument": argument,
            "size": node.size,
            "description": c_comment(f"{port.name[:40]}: {' x '.join(map(str, node.shape))}"),
        }
        for argument, node, port in zip(arguments, nodes, declared, strict=True)
    ]
    outputs = "".join(f"float *{argument}, " for argument in arguments[1:])
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), keep_trailing_newline=True
    )
    for name in ("model.h", "model.c"):
        text = templates.get_template(name).render(
            prefix=prefix,
            macro=prefix.upper(),
            machine=machine,
            program=program,
            ports=ports,
            parameters=f"const float *input, {outputs}size_t trials, {prefix}_workspace *workspace",
            arena_floats=program.arena_floats,
            constant_floats=program.constants.size,
        )
        (folder / name).write_text(text, encoding="ascii")
    (folder / "model_constants.inc").write_bytes(_string_literal(program.constants))
    return {"workspace_bytes": 4 * program.arena_floats, "constant_bytes": program.constants.nbytes}


def _string_literal(values: Array) -> bytes:
    """Compilers read bytes in a string a hundred times faster than a list of floats."""
    escapes = np.array([b"\\%03o" % byte for byte in range(256)])
    text, step = escapes[values.view(np.uint8)].tobytes(), 4 * _BYTES_PER_LINE
    return b"".join(b'"%s"\n' % text[at : at + step] for at in range(0, len(text), step))
