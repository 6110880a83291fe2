"""Runs a graph of several named inputs in ONNX Runtime.

A graph of bounds is many passes long and runs once for each trial, so building it as C would take
longer than it saves.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_runner import open_session
from orbitalc.graph import FLOAT32, Array, Graph, Node, Port, Value
from orbitalc.ops.term import Term
from orbitalc.passes.block_depthwise import block_depthwise
from orbitalc.passes.expand_elu import expand_elu
from orbitalc.targets.cpu.threads import share_out

# A batch's largest tensor has about this many elements, so that a few of them fit in the cache.
_BATCH_ELEMENTS = 2**15


class BoundRunner:
    def __init__(self, graph: Graph, threads: int) -> None:
        self._graph, self._threads = graph, threads
        ends = itertools.accumulate((node.size for node in graph.inputs), initial=0)
        self._columns = dict(zip(graph.inputs, itertools.pairwise(ends), strict=True))
        self._packed = Term.given("packed", sum(node.size for node in graph.inputs))
        self._batch = max(_BATCH_ELEMENTS // max(node.size for node in graph.nodes), 1)
        model = to_onnx(expand_elu(block_depthwise(self._with_one_input())))
        # ONNX Runtime 1.23 moves a Pad into a MaxPool, and then refuses it or ignores its zeros.
        self._session = open_session(model, threads=1, without=["Pad_Fusion"])

    def _with_one_input(self) -> Graph:
        built: dict[Value, Node] = {
            node: self._packed.taken(0, range(*columns)).reshaped(*node.shape).node
            for node, columns in self._columns.items()
        }
        for node in self._graph.nodes:
            built[node] = node.on(*(built.get(x, x) for x in node.inputs))
        outputs = tuple(built[node] for node in self._graph.outputs)
        source = self._packed.node
        return Graph(source, outputs, Port(source.name), self._graph.output_ports)

    def __call__(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """A flat row for each trial. A given value has one too, or one row that all share."""
        rows = {node: given[node.name].reshape(-1, node.size) for node in self._columns}
        (count,) = np.broadcast_shapes(*(array.shape[:1] for array in rows.values()))
        results = [np.empty((count, node.size), FLOAT32) for node in self._graph.outputs]

        def work(pieces: Iterator[slice]) -> None:
            for piece in pieces:
                packed = np.empty((piece.stop - piece.start, *self._packed.shape), FLOAT32)
                for node, (start, stop) in self._columns.items():
                    packed[:, start:stop] = rows[node][piece if len(rows[node]) > 1 else 0]
                outputs = self._session.run(None, {self._packed.node.name: packed})
                for result, output in zip(results, outputs, strict=True):
                    result[piece] = output.reshape(len(packed), -1)

        share_out(count, self._batch, min(self._threads, -(-count // self._batch)), work)
        return {port.name: x for port, x in zip(self._graph.output_ports, results, strict=True)}
