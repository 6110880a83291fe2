"""Runs graphs that feed each other as native code, a whole loop for each trial in turn."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_size_t, c_void_p
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from orbitalc.graph import FLOAT32, Array, Constant, Graph
from orbitalc.routine import DONE, Routine, input_names, output_names
from orbitalc.targets.cpu.function import NativeFunction
from orbitalc.targets.cpu.library import cached_build
from orbitalc.targets.cpu.source import write_template
from orbitalc.targets.cpu.threads import aligned_floats, share_out
from orbitalc.targets.cpu.toolchain import system_toolchain

# Python must get a turn this often, in runs of a routine's body, to notice Ctrl-C.
_LONGEST_PIECE = 64

_functions: WeakKeyDictionary[Graph, NativeFunction] = WeakKeyDictionary()


class _Value(ctypes.Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("size", "given_stride")),
        *((name, c_void_p) for name in ("given", "result", "own", "other", "now")),
    )


class _Part(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("run", "constants")),
        *((name, c_size_t) for name in ("inputs", "ports")),
        ("values", POINTER(c_size_t)),
    )


def prepare(graphs: Sequence[Graph], threads: int) -> list[NativeFunction]:
    """Builds those that this process has not yet seen, side by side."""
    new = [graph for graph in dict.fromkeys(graphs) if graph not in _functions]
    if threads > 1 and len(new) > 1:
        with ThreadPoolExecutor(threads) as pool:
            _functions.update(zip(new, pool.map(NativeFunction, new), strict=True))
    else:
        _functions.update((graph, NativeFunction(graph)) for graph in new)
    return [_functions[graph] for graph in graphs]


def run_natively(
    routine: Routine,
    given: Mapping[str, Array],
    wanted: Sequence[str],
    count: int,
    threads: int,
    weights: Mapping[Constant, Array] | None = None,
) -> list[Array]:
    """`weights` replace the values of those constants."""
    graphs, sizes = routine.graphs, routine.sizes
    functions, names = prepare(graphs, threads), list(sizes)
    constants = [f.constants_with(weights) if weights else f.constants for f in functions]
    parts = (_Part * len(graphs))()
    for at, (graph, function) in enumerate(zip(graphs, functions, strict=True)):
        ports = [names.index(name) for name in (*input_names(graph), *output_names(graph))]
        code = function.address, constants[at].ctypes.data
        parts[at] = _Part(*code, len(graph.inputs), len(ports), (c_size_t * len(ports))(*ports))
    results = {name: np.empty((count, sizes[name]), FLOAT32) for name in wanted}
    # A graph that reads a value and writes it needs the old copy until it is done.
    copies = {name: 1 for graph in graphs for name in output_names(graph)} | {
        name: 2 for graph in graphs for name in output_names(graph) if name in input_names(graph)
    }
    run_trials = _driver()

    def work(pieces: Iterator[slice]) -> None:
        arena = aligned_floats(max(function.arena_floats for function in functions))
        own = {name: [aligned_floats(sizes[name]) for _ in range(n)] for name, n in copies.items()}
        values = (_Value * len(names))()
        for value, name in zip(values, names, strict=True):
            value.size = sizes[name]
            if name in given:
                value.given = given[name].ctypes.data
                value.given_stride = sizes[name] * (len(given[name]) > 1)
            if name in results:
                value.result = results[name].ctypes.data
            if name in own:
                value.own, value.other = own[name][0].ctypes.data, own[name][-1].ctypes.data
        done = ctypes.byref(values[names.index(DONE)]) if DONE in names else None
        code = parts, len(routine.start), len(graphs), routine.repeats
        for piece in pieces:
            run_trials(*code, values, len(names), done, arena.ctypes.data, piece.start, piece.stop)

    piece = max(min(_LONGEST_PIECE // max(routine.repeats, 1), count // (4 * threads)), 1)
    share_out(count, piece, min(threads, count), work)
    return [results[name] for name in wanted]


@cache
def _driver() -> Any:
    build = system_toolchain().build_extension
    path = cached_build(b"routine", lambda folder: [build(write_template("routine.c", folder))])
    function = ctypes.CDLL(str(path)).run_trials
    pointer, size = c_void_p, c_size_t
    function.argtypes = pointer, size, size, size, pointer, size, pointer, pointer, size, size
    function.restype = None
    return function
