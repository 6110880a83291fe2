"""Makes ONNX Runtime on a CPU round as FP16 hardware does.

Left alone, it computes a run of FP16 operators in float32 and never rounds between them, which
hides overflow and underflow. Sums inside one operator stay in float32 here.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from orbitalc.graph import Namer


def half_tensors(model: onnx.ModelProto) -> set[str]:
    """The names of the FP16 constants and results in a model that orbitalc exported."""
    body = model.graph
    half = {t.name for t in body.initializer if t.data_type == TensorProto.FLOAT16}
    for node in body.node:
        if node.op_type == "Cast":
            is_half = helper.get_node_attr_value(node, "to") == TensorProto.FLOAT16
        else:
            is_half = node.op_type != "Shape" and node.input[0] in half
        if is_half:
            half.update(node.output)
    return half


def with_real_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model in float32, with each FP16 result sent through FP16. Run it unoptimized."""
    half, rounded = half_tensors(model), onnx.ModelProto()
    rounded.CopyFrom(model)
    body = rounded.graph
    for tensor in body.initializer:
        if tensor.name in half:
            widened = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
    # Export puts a Cast at each FP16 port, which rounds as it is.
    half -= {port.name for port in body.output}
    fresh = Namer(name for node in body.node for name in (*node.input, *node.output))
    del body.node[:]
    for node in model.graph.node:
        (result,) = node.output
        if result not in half:
            body.node.append(node)
            continue
        exact = node.input[0]
        if node.op_type != "Cast":
            body.node.append(node)
            exact = body.node[-1].output[0] = fresh(result)
        narrow = fresh(result)
        body.node.append(helper.make_node("Cast", [exact], [narrow], to=TensorProto.FLOAT16))
        body.node.append(helper.make_node("Cast", [narrow], [result], to=TensorProto.FLOAT))
    return rounded
