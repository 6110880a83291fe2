"""Runs PyTorch's ONNX exporter without its optimizer, and tidies the result.

The optimizer would fuse BatchNorm, drop Dropout, and tie weights that happen to be equal.
"""

from __future__ import annotations

from collections.abc import Mapping

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes

from orbitalc.frontend.torch_folding import Origin
from orbitalc.graph import Namer
from orbitalc.ops.writer import FIXED_MARK

_OPSET = 20


def translate(
    program: torch.export.ExportedProgram, origins: Mapping[str, Origin]
) -> onnx.ModelProto:
    """`origins` describes each of the program's buffers."""
    exported = torch.onnx.export(program, dynamo=True, optimize=False, opset_version=_OPSET)
    assert exported is not None
    model = exported.model
    passes.InlinePass()(model)
    _disconnect_fillers(model.graph)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.ClearMetadataAndDocStringPass()(model)  # they quote the user's source and its paths
    learned = _rename(model.graph, origins)
    proto = exported.model_proto
    for tensor in proto.graph.initializer:
        tensor.doc_string = "" if tensor.name in learned else FIXED_MARK
    return proto


def _disconnect_fillers(graph: ir.Graph) -> None:
    """The exporter gives a bias of zeros to every Conv without one, and multiplies ELU by one."""
    for node in graph:
        if node.op_type == "Conv" and _literal(node.inputs[-1], "Expand", "CastLike") == 0:
            node.replace_input_with(2, None)
        elif node.op_type == "Mul" and _literal(node.inputs[1], "CastLike") == 1:
            node.op_type = "Identity"
            node.replace_input_with(1, None)


def _literal(value: ir.Value | None, *through: str) -> float | None:
    """The number that a value is made from by these operators, last one first."""
    for op_type in through:
        producer = value.producer() if value is not None else None
        value = producer.inputs[0] if producer is not None and producer.op_type == op_type else None
    if value is None or value.is_initializer():
        return None
    tensor = ir.convenience.get_const_tensor(value)
    return tensor.numpy().item() if tensor is not None and not tensor.shape.rank() else None


def _rename(graph: ir.Graph, origins: Mapping[str, Origin]) -> set[str | None]:
    """Names weights and layers as the module does. Returns the names of what is learned."""
    value_namer, node_namer = Namer(), Namer()
    layers: dict[ir.Value | None, str] = {}
    constants = dict(graph.initializers)
    graph.initializers.clear()
    graph.inputs[0].name = value_namer("input")
    for index, value in enumerate(graph.outputs):
        value.name = value_namer(f"output{index or ''}")
    for name, value in constants.items():
        origin = origins.get(name, Origin())
        value.name = value_namer(origin.name)
        if origin.learned:
            layers[value] = origin.name.removesuffix(".weight")
        graph.register_initializer(value)
    for node in graph:
        layer = next((layers[value] for value in node.inputs if value in layers), None)
        if layer and len(node.inputs) == 1:  # a weight on its way to its layer
            layers[node.outputs[0]], layer = layer, None
        node.name = node_namer(layer or node.op_type.lower())
        for value in node.outputs:
            if not value.is_graph_output():
                value.name = value_namer(f"{node.name}.result")
    return {value.name for value in constants.values() if value in layers}
