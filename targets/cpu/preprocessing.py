"""The C files for a model's preprocessing."""

from __future__ import annotations

from pathlib import Path

from orbitalc.data import Preprocessing, Provenance
from orbitalc.graph import Array, Graph
from orbitalc.targets.cpu.source import write_template


def emit_preprocessing(graph: Graph, folder: Path, prefix: str) -> list[str]:
    """Writes the model's preprocessing if it has any, and returns a note on it."""
    steps = Provenance.from_metadata(graph.metadata).preprocessing
    if not (steps and (steps.filter or steps.mean.any() or (steps.gain != 1).any())):
        return []
    write_preprocessing(steps, folder, prefix)
    return [f"{prefix}_preprocess from preprocess.h makes its input from raw trials."]


def write_preprocessing(steps: Preprocessing, folder: Path, prefix: str) -> None:
    """Writes preprocess.h and preprocess.c, which stand apart from the model's files."""
    sections = _with_rest_states(steps.filter.sections) if steps.filter else []
    padding = steps.filter.padding if steps.filter else 0
    for name in ("preprocess.h", "preprocess.c"):
        write_template(name, folder, prefix=prefix, steps=steps, sections=sections, padding=padding)


def _with_rest_states(sections: Array) -> list[list[float]]:
    """Each section's coefficients, then its two states after an endless input of 1."""
    rows, level = [], 1.0
    for b0, b1, b2, _, a1, a2 in sections:
        output = level * (b0 + b1 + b2) / (1 + a1 + a2)
        rows.append([b0, b1, b2, a1, a2, output - b0 * level, b2 * level - a2 * output])
        level = output
    return rows
