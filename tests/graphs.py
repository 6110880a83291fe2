"""Helpers for testing one pass at a time."""

import shutil
import subprocess

import numpy as np
import pytest

from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Constant
from orbitalc.passes.canonicalize import canonicalize
from tests.support import assert_close, onnx_runtime, signed_trials


def imported(model):
    return canonicalize(from_onnx(model))


def operators(graph):
    """The graph's operators, without those that only change a shape."""
    titles = (node.op.title for node in graph.nodes)
    return [title for title in titles if title not in ("Rearrange", "Reshape")]


def assert_same_outputs(graph, model, tolerance=1e-5):
    trials = signed_trials(graph.input.shape)
    pairs = zip(onnx_runtime(to_onnx(graph), trials), onnx_runtime(model, trials), strict=True)
    for actual, expected in pairs:
        assert_close(actual, expected, tolerance)


def masked_outputs(graph, pruning, trials):
    """The unpruned graph with the filters that the report drops masked out.

    It uses none of the dependency analysis: a dropped filter gives NaN, which flows wherever the
    data does and counts as zero where a layer sums it with anything else.
    """
    torch = pytest.importorskip("torch")
    kept = {
        layer["name"]: layer["kept"] for group in pruning["groups"] for layer in group["layers"]
    }
    values = {graph.input: torch.tensor(trials)}
    for node in graph.nodes:
        inputs = [
            torch.tensor(x.array) if isinstance(x, Constant) else values[x] for x in node.inputs
        ]
        reads = node.op.title in ("Conv", "Linear", "MatMul")
        cleaned = [x.nan_to_num(0.0) for x in inputs] if reads else inputs
        values[node] = node.op.torch(node, *cleaned).clone()
        if node.op.title in ("Conv", "Linear"):
            gone, ones = inputs[0].isnan(), torch.ones_like(inputs[1])
            dead, live = (node.op.torch(node, x.float(), ones) > 0.5 for x in (gone, ~gone))
            values[node][dead & ~live] = torch.nan
        if node.op.title == "MatMul":
            values[node][node.op.torch(node, *((~x.isnan()).float() for x in inputs)) < 0.5] = (
                torch.nan
            )
        if graph.names[node] in kept:
            filters = values[node].movedim(1 if node.op.title == "Conv" else -1, 0)
            filters[np.setdiff1d(range(len(filters)), kept[graph.names[node]])] = torch.nan
    return values[graph.outputs[0]].numpy()


def require_programs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(void)
{
    /* Exact sizes on the heap, so that AddressSanitizer sees any access outside them. */
    float *input = malloc(TRIALS * PREFIX_INPUT_SIZE * sizeof(float));
    float *output = malloc(TRIALS * PREFIX_OUTPUT_SIZE * sizeof(float));
    prefix_workspace *workspace = malloc(sizeof *workspace);
    FILE *file = fopen("input.bin", "rb");
    if (!input || !output || !workspace || !file) return 1;
    if (fread(input, sizeof(float) * PREFIX_INPUT_SIZE, TRIALS, file) != TRIALS) return 1;
    fclose(file);
    /* NaN everywhere, which would show if the code read what it had not written. */
    __builtin_memset(workspace, 0xff, sizeof *workspace);
    prefix_run(input, output, TRIALS, workspace);
    file = fopen("output.bin", "wb");
    fwrite(output, sizeof(float) * PREFIX_OUTPUT_SIZE, TRIALS, file);
    fclose(file);
    free(input), free(output), free(workspace);
    return 0;
}
"""
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]


def run_as_program(artifact, trials, folder, compiler, emulator=()):
    """Builds the artifact's C into a program, as its user would, and runs it on the trials."""
    prefix = artifact.report["details"]["prefix"]
    driver = DRIVER.replace("PREFIX", prefix.upper()).replace("prefix", prefix)
    (folder / "main.c").write_text(driver.replace("TRIALS", str(len(trials))))
    trials.tofile(folder / "input.bin")
    sources = ["main.c", artifact.path / "model.c", f"-I{artifact.path}"]
    subprocess.run([*compiler, *STRICT, *sources, "-o", "program"], cwd=folder, check=True)
    subprocess.run([*emulator, "./program"], cwd=folder, check=True, timeout=120)
    return np.fromfile(folder / "output.bin", np.float32).reshape(len(trials), -1)
