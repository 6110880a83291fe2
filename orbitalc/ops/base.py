"""Everything the compiler asks of an operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from orbitalc.errors import ModelError
from orbitalc.graph import FLOAT32, Array, Node, Shape, Value

if TYPE_CHECKING:
    from orbitalc.loops.lowering import Lowering, Tensor
    from orbitalc.ops.bounds import Bounds
    from orbitalc.ops.filters import FilterTrace, Labels
    from orbitalc.ops.term import Term
    from orbitalc.ops.writer import OnnxWriter

Axes = tuple[int | None, ...]
Kept = Sequence[Array]  # for each axis of a tensor, which positions survive pruning
_LONGEST_AXIS = 2**22


@dataclass(frozen=True)
class Op:
    """An operator and its attributes. Calling it on values makes a node."""

    # Each output element reads only the same position of the broadcast inputs.
    pointwise: ClassVar[bool] = False
    # All inputs, constants too, have the output's axes.
    aligned: ClassVar[bool] = False
    # `torch` computes something else while the model trains.
    depends_on_mode: ClassVar[bool] = False

    def __call__(self, *inputs: Value, name: str = "") -> Node:
        shape = self.infer(*(value.shape for value in inputs))
        require(all(size > 0 for size in shape), f"its output would be empty, with shape {shape}")
        return Node(self, inputs, name or self.title.lower(), shape, self.dtype(inputs))

    @property
    def title(self) -> str:
        return type(self).__name__

    def infer(self, *shapes: Shape) -> Shape:
        """The output's shape. Raises ModelError if the inputs do not fit."""
        return shapes[0]

    def dtype(self, inputs: Sequence[Value]) -> np.dtype[Any]:
        return next(value.dtype for value in inputs if isinstance(value, Node))

    def macs(self, node: Node) -> int:
        """Textbook multiply-adds for one trial."""
        return 0

    def before(self, axes: Axes, rank: int) -> Op | None:
        """The same operator for the `rank`-axis tensor that `Rearrange(axes)` made its input from.

        None if the two cannot change places.
        """
        return self if self.pointwise else None

    def write(self, node: Node, out: OnnxWriter) -> str:
        """Adds ONNX opset 17 nodes, for tensors with a batch axis in front. Returns the result."""
        raise NotImplementedError

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        """The same in PyTorch. Nodes arrive with a batch axis in front, constants without."""
        raise NotImplementedError

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        """The same as loops over one trial."""
        raise NotImplementedError

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        """Each input's share of `flow`, the gradient at the result. Trailing constants get none."""
        raise NotImplementedError

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        """How to bound the result, or the same result from simpler operators. None if unknown."""
        return None

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        """Follows filters from the inputs to the output. By default, none can pass."""
        for source in node.sources:
            filters.freeze(node, *filters[source], why="cannot lose filters")
        return filters.unlabelled(node.shape)

    def resized(self, node: Node, inputs: Sequence[Kept], output: Kept) -> Op:
        """This operator with attributes that suit its pruned inputs."""
        return self


@dataclass(frozen=True)
class AxisOp(Op):
    """An operator that acts along one axis and keeps the rank."""

    aligned: ClassVar[bool] = True
    axis: int

    def before(self, axes: Axes, rank: int) -> Op | None:
        axis = axes[self.axis]
        return None if axis is None else replace(self, axis=axis)


@dataclass(frozen=True)
class Input(Op):
    """The trial."""


def placeholder(*shape: int, name: str = "input") -> Node:
    return Node(Input(), (), name, shape, FLOAT32)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def check_axis(length: int) -> None:
    """For an axis whose positions are about to be listed one by one."""
    problem = f"it makes an axis of {length:,} values, past the limit of {_LONGEST_AXIS:,}"
    require(length <= _LONGEST_AXIS, problem)


def broadcast_shape(*shapes: Shape) -> Shape:
    require(len({len(shape) for shape in shapes}) == 1, f"ranks differ: {shapes}")
    shape = tuple(max(sizes) for sizes in zip(*shapes, strict=True))
    fits = all(n in (1, size) for own in shapes for n, size in zip(own, shape, strict=True))
    require(fits, f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return shape
