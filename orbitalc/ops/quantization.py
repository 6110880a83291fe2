"""Eight-bit quantization, as the pair QuantizeLinear and DequantizeLinear.

Weights carry no mark. A layer that reads a `Quantize` is written with INT8 weights if each filter's
values lie on a grid, so no pass can leave a stale scale behind.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from onnx import TensorProto

from orbitalc.errors import ModelError
from orbitalc.graph import FLOAT32, Array, Constant, Graph, Node, Value, ancestors
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import Expr, call
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import Op, require
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.rounding import nearest
from orbitalc.ops.writer import OnnxWriter, Operand

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

LOWEST, HIGHEST = -128, 127
# In levels. Float32 alone moves the highest level by 1e-5.
_OFF_GRID = 2e-4


@dataclass(frozen=True)
class Quantize(Op):
    """Inputs: the tensor and the step, which has the tensor's rank. The result is in float."""

    pointwise: ClassVar[bool] = True
    aligned: ClassVar[bool] = True
    zero_point: int = 0

    @property
    def levels(self) -> tuple[int, int]:
        """The lowest and the highest result, in steps."""
        return LOWEST - self.zero_point, HIGHEST - self.zero_point

    def write(self, node: Node, out: OnnxWriter) -> str:
        (step,) = node.constants
        axis = int(np.argmax(step.shape)) + 1 if step.array.size > 1 else None
        return _write_pair(out, node.source, step.array, axis, self.zero_point)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        return fake_quantized(inputs[0], inputs[1], *self.levels)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        def quantized(x: Expr, step: Expr) -> Expr:
            low, high = map(float, self.levels)
            return nearest(call("min", high, call("max", low, call("div", x, step)))) * step

        return loops.pointwise(node, quantized)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        """Straight through the rounding, and zero where the value is cut off."""
        levels, (low, high) = inputs[0] / inputs[1], self.levels
        return [(levels - low).at_most(high - levels).if_negative(0.0, flow)]

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return filters.align(node)


def fake_quantized(x: Any, step: Any, low: int, high: int) -> Any:
    """In PyTorch, with the gradients of learned step size quantization (Esser et al., 2020)."""
    levels = (x / step).clamp(low, high)
    return (levels + (levels.round() - levels).detach()) * step


def quantize(x: Node, step: Array | float, name: str, zero_point: int = 0) -> Node:
    steps = np.array(step, FLOAT32, ndmin=len(x.shape))
    return Quantize(zero_point)(x, Constant(steps, f"{name}.step", "statistic"), name=name)


def is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize) for node in graph.nodes)


def reads_int8(node: Node) -> bool:
    """Whether it is a layer with a weight, whose input is quantized."""
    has_weight = node.op.title in ("Conv", "Linear")
    return has_weight and isinstance(node.source.op, Quantize)


def grid_of(weight: Array) -> Array | None:
    """For each filter, a step of which its values are 8-bit multiples. None if one has none."""
    rows = weight.reshape(len(weight), -1).astype(float)
    peaks = np.abs(rows).max(1)
    steps, left = np.full(len(rows), (peaks.max() or 1) / HIGHEST), np.flatnonzero(peaks)
    for top in (HIGHEST, -LOWEST, *range(HIGHEST - 1, HIGHEST // 2, -1)):
        if not left.size:
            break
        steps[left] = peaks[left] / top
        levels = rows[left] / steps[left, None]
        misfits = (np.abs(levels - levels.round()) > _OFF_GRID) | (levels > HIGHEST + 0.5)
        left = left[misfits.any(1)]
    return None if left.size else steps.astype(FLOAT32)


def written_weight(out: OnnxWriter, node: Node, weight: Constant, filters: int = 0) -> Operand:
    """A layer's weight, behind a pair if it is quantized. `filters` is its axis of outputs."""
    steps = grid_of(np.moveaxis(weight.array, filters, 0)) if reads_int8(node) else None
    return weight if steps is None else _write_pair(out, weight, steps, filters)


def _write_pair(out: OnnxWriter, x: Value, step: Array, axis: int | None, zero: int = 0) -> str:
    steps = step.reshape(()) if axis is None else step.ravel()
    grid = Constant(steps, f"{x.name}.scale"), Constant(np.full(steps.shape, zero, np.int8), "zero")
    names = [out.name_of(constant) for constant in grid]
    along = {} if axis is None else {"axis": axis}
    return out.add(
        "DequantizeLinear", out.add("QuantizeLinear", x, *names, **along), *names, **along
    )


def _read_grid(node: OnnxNode) -> tuple[Array, int | None]:
    """The step in the rank of the tensor, and the zero point as a signed byte, if there is one."""
    step, rank = node.weight(1).array, len(node.x.shape)
    require(step.ndim < 2 and not node.get("block_size"), "blocks of scales are not supported")
    require((step > 0).all() and np.isfinite(step).all(), "its scale must be above zero")
    shape = [1] * rank
    if step.size > 1:
        axis = node.axis(node.get("axis", 1))
        require(step.size == node.x.shape[axis], f"its {step.size} scales do not fit axis {axis}")
        shape[axis] = step.size
    if not node.has(2):
        return step.reshape(shape), None
    zero = node.inputs[2]
    if not (isinstance(zero, Constant) and zero.dtype in (np.int8, np.uint8)):
        raise ModelError("only 8-bit integers with a constant zero point are supported")
    require(np.ptp(zero.array.astype(int)) == 0, "its zero point must be one for all filters")
    return step.reshape(shape), int(zero.array.flat[0]) + LOWEST * (zero.dtype == np.uint8)


@reads("QuantizeLinear")
def _read_quantize(node: OnnxNode) -> Node:
    """It gives the real values that the integers stand for."""
    step, zero = _read_grid(node)
    kind = node.get("output_dtype") or TensorProto.UINT8
    require(kind in (TensorProto.INT8, TensorProto.UINT8), "only 8-bit integers are supported")
    unwritten = LOWEST * (kind == TensorProto.UINT8)
    return quantize(node.x, step, node.name, unwritten if zero is None else zero)


@reads("DequantizeLinear")
def _read_dequantize(node: OnnxNode) -> Node:
    """Nothing is left to do, unless its grid differs from that of the QuantizeLinear before."""
    step, zero = _read_grid(node)
    origin = next((x for x in reversed(ancestors([node.x])) if isinstance(x.op, Quantize)), None)
    if origin is None or not isinstance(origin.op, Quantize):
        raise ModelError("its input must come from a QuantizeLinear")
    x, before = node.x, origin.constants[0]
    if not np.array_equal(step.ravel(), before.array.ravel()):
        require(before.array.size == 1, "its scales must be those of its QuantizeLinear")
        x = binary("Mul", x, replace(before, array=step / before.array.item(), role="fixed"))
    if zero is not None and zero != origin.op.zero_point:
        shift = step * (origin.op.zero_point - zero)
        x = binary("Add", x, replace(before, array=shift, role="fixed"))
    return x
