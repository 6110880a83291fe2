"""Operators that leave values as they are at inference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from onnx import TensorProto, helper

from orbitalc.graph import Node, Value
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.ops.base import Op, require
from orbitalc.ops.bounds import Bounds
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


@dataclass(frozen=True)
class Dropout(Op):
    """Kept so that a pruned model can be trained as the original was."""

    pointwise: ClassVar[bool] = True
    depends_on_mode: ClassVar[bool] = True
    ratio: float

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Dropout", node.source, self.ratio)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn.functional import dropout

        return dropout(inputs[0], self.ratio, training)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.tensor(node.source)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return inputs[0]

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return filters[node.source]


@dataclass(frozen=True)
class Cast(Op):
    """A change of precision. Only the FP16 pass makes one, as the last step before export."""

    pointwise: ClassVar[bool] = True
    to: np.dtype[Any]

    def dtype(self, inputs: Sequence[Value]) -> np.dtype[Any]:
        return self.to

    def write(self, node: Node, out: OnnxWriter) -> str:
        return out.add("Cast", node.source, to=helper.np_dtype_to_tensor_dtype(self.to))


@reads("Identity", "CastLike")
def _read_identity(node: OnnxNode) -> Node:
    like = node.inputs[-1]
    require(like is not None and like.dtype.kind == "f", "it casts the trial to integers")
    return node.x


@reads("Cast")
def _read_cast(node: OnnxNode) -> Node:
    kind = TensorProto.DataType.Name(node.get("to"))
    require(node.get("to") in FLOAT_TYPES, f"it casts the trial to {kind}")
    return node.x


@reads("Dropout")
def _read_dropout(node: OnnxNode) -> Node:
    training = node.scalar("training_mode", 2, 0)
    require(not training, "it is in training mode; export the model after calling eval()")
    ratio = node.scalar("ratio", 1, 0.5)
    require(0 <= ratio < 1, f"its ratio must be at least 0 and below 1, not {ratio:g}")
    return Dropout(ratio)(node.x, name=node.name)
