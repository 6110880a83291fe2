"""What an operator's `write` method works with."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from orbitalc.graph import FLOAT32, Array, Constant, Graph, Namer, Node, Value

# A value of the graph, an earlier result, a list of integers, a number, or an omitted input.
Operand = Value | str | list[int] | float | None


class OnnxWriter:
    def __init__(self, graph: Graph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.results: dict[Node, str] = {}
        self._graph = graph
        self._fresh = Namer([*graph.names.values(), *(port.name for port in graph.output_ports)])
        self._stem, self._dtype = "node", FLOAT32

    def write(self, node: Node) -> None:
        """Writes one node. Its last ONNX node, and that one's output, take its name."""
        name = self._graph.names[node]
        self._stem, self._dtype = f"{name}.step", node.dtype
        count = len(self.nodes)
        self.results[node] = node.op.write(node, self)
        if len(self.nodes) > count:
            self.results[node] = self.nodes[-1].output[0] = self.nodes[-1].name = name

    def add(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [self.name_of(operand) for operand in operands]
        name = self._fresh(self._stem)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def batched(self, value: Value) -> Operand:
        """The value with a batch axis, which a constant lacks."""
        if isinstance(value, Node):
            return value
        batch = self.add("Shape", self._graph.input, end=1)
        return self.add("Expand", value, self.add("Concat", batch, list(value.shape), axis=0))

    def name_of(self, operand: Operand) -> str:
        """Adds an initializer, if the operand needs one."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        if isinstance(operand, Node):
            return self.results[operand]
        if isinstance(operand, Constant):
            name = self._graph.names.get(operand) or self._fresh(operand.name)
            return self._initializer(name, operand.array, operand.role)
        array = np.array(operand, np.int64 if isinstance(operand, list) else self._dtype)
        return self._initializer(self._fresh(f"{self._stem}.value"), array, "weight")

    def _initializer(self, name: str, array: Array, role: str) -> str:
        if name not in self.initializers:
            self.initializers[name] = numpy_helper.from_array(array, name)
            if role == "fixed":
                self.initializers[name].doc_string = FIXED_MARK
        return name


# ONNX has no way to say that a tensor is not learned, so its description says so.
FIXED_MARK = "orbitalc: fixed"
