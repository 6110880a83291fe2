"""The C files for a graph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from orbitalc.codegen.c_program import render_program
from orbitalc.codegen.lower import lower
from orbitalc.codegen.machine import Machine
from orbitalc.graph import Graph
from orbitalc.targets.c_files import describe_ports, templates_of, write_string_literal

_TEMPLATES = templates_of(__package__)


class CSource:
    def __init__(self, graph: Graph, machine: Machine, prefix: str = "model") -> None:
        self._program = render_program(lower(graph, machine), machine)
        self.workspace_bytes = 4 * self._program.arena_floats
        self.constant_bytes = self._program.constants.nbytes
        ports = describe_ports(graph)
        parameters = [str(port["declaration"]) for port in ports]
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
        write_string_literal(folder / "model_constants.inc", self._program.constants)

    def write_python_bridge(self, folder: Path) -> Path:
        """Writes a file that includes model.c, and returns its path."""
        return write_template("python_bridge.c", folder, **self._facts)


def write_template(name: str, folder: Path, **facts: Any) -> Path:
    (folder / name).write_text(_TEMPLATES.get_template(name).render(facts), encoding="ascii")
    return folder / name
