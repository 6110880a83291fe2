"""What each JetPack's TensorRT refuses, checked without it.

Neither ONNX's checker nor a newer TensorRT can stand in: each accepts files that a board does not.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from orbitalc.frontend.onnx_import import standard_opset
from orbitalc.graph import Array


@dataclass(frozen=True)
class JetPack:
    name: str
    tensorrt: tuple[int, int]
    newest_opset: int  # that its parser documents, or else that of the release before


JETPACKS = (
    JetPack("5.1", (8, 5), 17),
    JetPack("6.0", (8, 6), 17),
    JetPack("6.1 and 6.2", (10, 3), 20),
    JetPack("7.2", (10, 16), 20),
    JetPack("7.2.2", (11, 4), 25),
)

_Q, _DQ = "QuantizeLinear", "DequantizeLinear"
_NEVER = (99, 0)
_FIRST_RELEASE = {
    "LayerNormalization": (8, 6),
    "Gelu": (10, 0),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "ConvInteger", "MatMulInteger"), _NEVER),
    **dict.fromkeys(("DynamicQuantizeLinear", "DFT"), _NEVER),
}
_FP16_SCALES_OPSET = 19


def lint(model: onnx.ModelProto) -> dict[str, list[str]]:
    """For each JetPack, why it cannot build the model. An empty list means that no rule objects."""
    file = _File(model)
    common = [*file.structure_faults(), *file.faults_of_nodes()]
    return {jetpack.name: [*common, *file.version_faults(jetpack)] for jetpack in JETPACKS}


def _attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)


class _File:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.nodes, self.opset = model, model.graph.node, standard_opset(model)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in self.nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
        self.makers = {name: node for node in self.nodes for name in node.output}

    @cached_property
    def _shapes(self) -> Mapping[str, list[int]]:
        body = onnx.shape_inference.infer_shapes(self.model).graph
        values = (*body.input, *body.value_info)
        shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in values}
        return shapes | {name: list(tensor.dims) for name, tensor in self.constants.items()}

    def _array(self, name: str) -> Array | None:
        return numpy_helper.to_array(self.constants[name]) if name in self.constants else None

    def structure_faults(self) -> Iterator[str]:
        """Types that differ between operands, or that the opset does not have, and stale shapes."""
        try:
            onnx.shape_inference.infer_shapes(self.model, check_type=True, strict_mode=True)
        except onnx.shape_inference.InferenceError as error:
            yield f"types or shapes do not fit: {' '.join(str(error).split())}"

    def version_faults(self, jetpack: JetPack) -> Iterator[str]:
        if self.opset > jetpack.newest_opset:
            yield f"opset {self.opset} is newer than {jetpack.newest_opset}"
        for node in self.nodes:
            if jetpack.tensorrt < _FIRST_RELEASE.get(node.op_type, (0, 0)):
                yield _named(node, "the operator is not supported")
            if node.op_type == "Shape" and node.attribute and jetpack.tensorrt < (8, 6):
                yield _named(node, "its start and end are ignored")
            scale = self.constants.get(node.input[1]) if node.op_type in (_Q, _DQ) else None
            is_half = scale is not None and scale.data_type == TensorProto.FLOAT16
            if is_half and (jetpack.tensorrt < (10, 0) or self.opset < _FP16_SCALES_OPSET):
                yield _named(node, f"FP16 scales need TensorRT 10 and opset {_FP16_SCALES_OPSET}")

    def faults_of_nodes(self) -> Iterator[str]:
        rules = {_Q: self._pair, _DQ: self._pair, "Conv": self._conv, "Pad": self._pad}
        rules |= dict.fromkeys(("MaxPool", "AveragePool"), self._pool)
        for node in self.nodes:
            if node.domain not in ("", "ai.onnx"):
                yield _named(node, f"operators of domain {node.domain!r} need a plugin")
            elif node.op_type in rules:
                yield from (_named(node, fault) for fault in rules[node.op_type](node))

    def _pair(self, node: onnx.NodeProto) -> Iterator[str]:
        x, scale_name, zero_name = [*node.input, ""][:3]
        scale, zero = self._array(scale_name), self._array(zero_name)
        stored = self.constants.get(x)
        if node.op_type == _DQ and stored is not None and stored.data_type == TensorProto.INT32:
            yield "it reads INT32, and a bias must stay in float"
            return
        if scale is None or (zero_name and zero is None):
            yield "its scale and zero point must be constants"
            return
        if not (np.isfinite(scale) & (scale > 0)).all():
            yield "its scale must be above zero"
        if zero is not None and zero.any():
            yield f"its zero point is {zero.flat[np.flatnonzero(zero)[0]]}, and must be 0"
        elif zero.dtype != np.int8 if zero is not None else node.op_type == _Q:
            yield "it must quantize to signed 8-bit integers"
        if scale.size > 1 and node.op_type == _DQ:
            yield from self._per_channel(node)

    def _per_channel(self, node: onnx.NodeProto) -> Iterator[str]:
        maker = self.makers.get(node.input[0])
        origin = maker.input[0] if maker is not None and maker.op_type == _Q else node.input[0]
        if origin not in self.constants:
            yield "only a weight may have a scale for each channel"
            return
        rank, axis = len(self.constants[origin].dims), _attribute(node, "axis", 1)
        for user in (user for user in self.nodes if node.output[0] in user.input):
            wanted = 0 if user.op_type == "Conv" or _attribute(user, "transB", 0) else rank - 1
            if user.op_type in ("Conv", "Gemm", "MatMul") and axis not in (wanted, wanted - rank):
                yield f"its scales are along axis {axis}, and the output channels along {wanted}"

    def _conv(self, node: onnx.NodeProto) -> Iterator[str]:
        x, weight = (self._shapes.get(name, [])[1:2] for name in node.input[:2])
        groups = _attribute(node, "group", 1)
        if x and weight and 0 < x[0] != weight[0] * groups:
            yield f"its weight takes {weight[0] * groups} channels, and its input has {x[0]}"
        if _is_dilated(node) and _attribute(node, "auto_pad", b"").startswith(b"SAME"):
            yield "with dilation, its padding must be explicit"

    def _pool(self, node: onnx.NodeProto) -> Iterator[str]:
        if _is_dilated(node):
            yield "a pool cannot be dilated"

    def _pad(self, node: onnx.NodeProto) -> Iterator[str]:
        if node.input[1:] and node.input[1] not in self.constants:
            yield "its pads are computed; fold them into a constant"


def _is_dilated(node: onnx.NodeProto) -> bool:
    return max(_attribute(node, "dilations", [1])) > 1


def _named(node: onnx.NodeProto, fault: str) -> str:
    return f"{node.op_type} {node.name or node.output[0]!r}: {fault}"
