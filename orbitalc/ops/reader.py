"""What an operator's ONNX reader works with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from orbitalc.errors import ModelError
from orbitalc.graph import Array, Constant, Node, Value
from orbitalc.ops.base import require


@dataclass(frozen=True)
class OnnxNode:
    """A node of the source file with at least one input that depends on the trial.

    Its inputs have the shapes that the file gives them for a batch of one.
    """

    op_type: str
    name: str
    inputs: Sequence[Value | None]
    attributes: Mapping[str, Any]
    opset: int
    output_count: int
    exported_batch: int | None  # None if the file's batch size is dynamic
    # Which axis of the first output holds a fixed batch. Finding out runs the model.
    batch_axis: Callable[[], int | None]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def value(self, position: int) -> Value:
        """An operand. A constant one becomes float32."""
        value = self.inputs[position] if self.has(position) else None
        if value is None:
            raise ModelError(f"its input {position} is missing")
        if isinstance(value, Constant) and value.dtype != np.float32:
            return Constant(value.array.astype(np.float32), value.name, value.role)
        return value

    @property
    def values(self) -> list[Value]:
        return [self.value(position) for position in range(len(self.inputs))]

    @property
    def x(self) -> Node:
        value = self.value(0)
        if not isinstance(value, Node):
            raise ModelError("only its first input may depend on the trial")
        return value

    def weight(self, position: int) -> Constant:
        value = self.value(position)
        if not isinstance(value, Constant):
            raise ModelError(f"its input {position} must not depend on the trial")
        return value

    def setting(self, attribute: str, position: int, default: Any = None) -> Any:
        """A value that older opsets give as an attribute, and newer ones as a constant input."""
        if not self.has(position):
            return self.get(attribute, default)
        value = self.inputs[position]
        if not isinstance(value, Constant):
            raise ModelError(f"its {attribute} must not depend on the trial")
        return value.array.tolist()

    def scalar(self, attribute: str, position: int, default: float) -> float:
        values: Array = np.ravel(self.setting(attribute, position, default))
        require(values.size == 1, f"its {attribute} must be one number")
        return float(values[0])

    def axis(self, axis: int, rank: int | None = None) -> int:
        rank = len(self.x.shape) if rank is None else rank
        require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
        return axis % rank


Reader = Callable[[OnnxNode], Value | Sequence[Node]]
READERS: dict[str, Reader] = {}


def reads(*op_types: str) -> Callable[[Reader], Reader]:
    """Registers a function that turns these ONNX operators into nodes."""

    def register(reader: Reader) -> Reader:
        READERS.update(dict.fromkeys(op_types, reader))
        return reader

    return register
