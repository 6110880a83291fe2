"""Writes a graph as one standard ONNX model."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import onnx
from onnx import helper

from orbitalc.errors import InputError
from orbitalc.files.scratch import writable_home, write_whole
from orbitalc.graph import FLOAT32, Graph, Node, Port
from orbitalc.ops.writer import OnnxWriter

# The newest that every JetPack's TensorRT documents.
OPSET, IR_VERSION = 17, 8


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """The model, with its ports as declared. The nodes themselves work for any batch size."""
    out = OnnxWriter(graph)
    source = graph.input_port
    out.results[graph.input] = source.name
    if source.dtype != FLOAT32:
        out.results[graph.input] = out.add("Cast", source.name, to=onnx.TensorProto.FLOAT)
    for node in graph.nodes:
        out.write(node)
    outputs = list(zip(graph.outputs, graph.output_ports, strict=True))
    renamed: dict[str, str] = {}
    for node, port in outputs:
        result = out.results[node]
        if port.dtype != node.dtype:
            result = out.add("Cast", result, to=helper.np_dtype_to_tensor_dtype(port.dtype))
        elif result == source.name or result in renamed:
            result = out.add("Identity", result)
        renamed[result] = port.name
    for written in out.nodes:
        for names in (written.input, written.output):
            names[:] = [renamed.get(name, name) for name in names]
    body = helper.make_graph(
        out.nodes,
        "orbitalc",
        [_declare(graph.input, source)],
        [_declare(node, port) for node, port in outputs],
        list(out.initializers.values()),
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="orbitalc"
    )
    helper.set_model_props(model, dict(graph.metadata))
    return model


def with_free_batch(graph: Graph) -> Graph:
    """The graph with float32 ports that declare a batch of any size."""
    outputs = tuple(Port(port.name) for port in graph.output_ports)
    return replace(graph, input_port=Port(graph.input_port.name), output_ports=outputs)


def _declare(node: Node, port: Port) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(port.dtype)
    return helper.make_tensor_value_info(port.name, kind, [port.batch, *node.shape])


def check_destination(path: Path, suffix: str = ".onnx") -> None:
    """Before training, so that a slip of the hand costs neither the run nor a recording."""
    if path.is_dir() or path.suffix.lower() != suffix:
        raise InputError(f"the output must be a file whose name ends in {suffix}, not {path}")
    writable_home(path.parent)


def save_graph(graph: Graph, path: Path) -> None:
    write_whole(path, to_onnx(graph).SerializeToString())
