"""Evaluates ONNX nodes whose inputs are known at import."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from orbitalc.errors import ModelError
from orbitalc.graph import Array, Shape

MAX_ELEMENTS = 2**27

# These give another result on each run, or run a subgraph for as long as they like.
_NEVER_FOLDED = ("Random", "Bernoulli", "Multinomial", "Loop", "Scan")


def check_size(shape: Shape) -> None:
    if math.prod(shape) > MAX_ELEMENTS:
        raise ModelError(f"a tensor of shape {shape} is past the limit of {MAX_ELEMENTS:,} values")


def evaluate(node: onnx.NodeProto, inputs: Mapping[str, Array], opset: int) -> list[Array]:
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Identity":
        return [inputs[node.input[0]]]
    if node.op_type.startswith(_NEVER_FOLDED):
        raise ModelError("the operator is not supported")
    if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
        check_size(tuple(inputs[node.input[-1]].tolist()))
    if node.op_type == "CumSum":  # PyTorch gives the axis a shape that the evaluator refuses
        inputs = {**inputs, node.input[1]: inputs[node.input[1]].reshape(())}
    if node.op_type in ("QuantizeLinear", "DequantizeLinear"):  # the evaluator lacks older forms
        opset = max(opset, 19)
    # Imported here because it is slow to load, and most files need no folding.
    from onnx.reference import ReferenceEvaluator

    declare = helper.make_empty_tensor_value_info
    body = helper.make_graph([node], "fold", [*map(declare, inputs)], [*map(declare, node.output)])
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(body, opsets={"": opset}).run(None, dict(inputs))
        return [np.asarray(result) for result in results]
    except Exception as error:  # the evaluator lets any of NumPy's errors through
        raise ModelError(f"it cannot be evaluated: {str(error).splitlines()[0]}") from None
