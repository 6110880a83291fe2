"""Evaluates ONNX nodes whose inputs are known at import."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from orbitalc.errors import ModelError
from orbitalc.frontend.folding_work import Work
from orbitalc.frontend.limits import check_size
from orbitalc.graph import Array, Shape

# These give another result on each run, or run a subgraph for as long as they like.
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Loop", "Scan")
# An input that sets a size, such as the widths of a Pad, has no more values.
_LONGEST_SETTING = 64


def evaluate(
    node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int, work: Work
) -> list[Array]:
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Identity":
        return [inputs[node.input[0]]]
    if node.op_type.startswith(_NEVER_FOLDED):
        raise ModelError("the operator is not supported")
    if node.op_type == "CumSum":  # PyTorch gives the axis a shape that the evaluator refuses
        inputs = {**inputs, node.input[1]: inputs[node.input[1]].reshape(())}
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):  # the evaluator lacks older forms
        opset = max(opset, 19)
    for shape in (shapes := _result_shapes(node, inputs, opset)):
        check_size(shape)
    work.add(node, [inputs[name].shape for name in node.input if name], shapes)
    # Imported here because it is slow to load, and most files need no folding.
    from onnx.reference import ReferenceEvaluator

    declare = helper.make_empty_tensor_value_info
    body = helper.make_graph([node], "fold", [*map(declare, inputs)], [*map(declare, node.output)])
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(body, opsets={"": opset}).run(None, dict(inputs))
        return [np.asarray(result) for result in results]
    except Exception as error:  # the evaluator lets any of NumPy's errors through
        raise ModelError(f"it cannot be evaluated: {_first_line(error)}") from None


def _result_shapes(node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> list[Shape]:
    """Found without computing them. A size that depends on the values counts as 0."""
    settings = {name: x for name, x in inputs.items() if x.size <= _LONGEST_SETTING}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
        if name not in settings
    ]
    stored = [numpy_helper.from_array(x, name) for name, x in settings.items()]
    body = helper.make_graph([node], "fold", declared, [], stored)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid(node.domain, opset)])
    try:
        results = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
    except Exception as error:  # its errors share no base class
        raise ModelError(f"it is malformed ({_first_line(error)})") from None
    return [tuple(dim.dim_value for dim in x.type.tensor_type.shape.dim) for x in results]


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
