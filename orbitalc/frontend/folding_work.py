"""Bounds the arithmetic of an import, which the sizes of its tensors alone do not."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx
from onnx import helper

from orbitalc.errors import ModelError
from orbitalc.frontend.limits import MAX_FOLDING_STEPS
from orbitalc.graph import Shape

# The evaluator lists the place of each tap, or visits it in a Python loop.
_STEPS_FOR_A_TAP = 512


class TooMuchWorkError(ModelError):
    """The node was not evaluated."""


class Work:
    """The steps that one import has taken."""

    def __init__(self) -> None:
        self._steps = 0

    def add(self, node: onnx.NodeProto, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> None:
        made = sum(map(math.prod, outputs))
        steps = sum(map(math.prod, inputs)) + made + _arithmetic(node, inputs, made)
        if self._steps + steps > MAX_FOLDING_STEPS:
            raise TooMuchWorkError(
                f"computing it at import would pass the limit of {MAX_FOLDING_STEPS:,} steps; "
                "export the model with its result as a weight"
            )
        self._steps += steps


def _arithmetic(node: onnx.NodeProto, inputs: Sequence[Shape], made: int) -> int:
    kind, settings = node.op_type, {x.name: helper.get_attribute_value(x) for x in node.attribute}
    if kind in ("MatMul", "Gemm"):
        return made * inputs[0][0 if settings.get("transA") else -1]
    if kind == "Einsum":
        return _einsum_terms(settings["equation"].decode(), inputs)
    if kind in ("Conv", "ConvTranspose", "DeformConv"):
        _, depth, *kernel = inputs[1]
    elif "kernel_shape" in settings:
        depth, kernel = 1, settings["kernel_shape"]
    else:
        return 0
    # The evaluator fills in a dilated kernel's gaps, and pads its input in memory.
    gaps, pads = settings.get("dilations") or [1] * len(kernel), settings.get("pads", [])
    taps = depth * math.prod((n - 1) * gap + 1 for n, gap in zip(kernel, gaps, strict=False))
    sizes = (n + sum(pads[axis :: len(kernel)]) for axis, n in enumerate(inputs[0][2:]))
    padded = math.prod((*inputs[0][:2], *sizes))
    windows = math.prod(inputs[0]) if kind == "ConvTranspose" else made
    return _STEPS_FOR_A_TAP * int(max(abs(windows * taps), abs(padded)))


def _einsum_terms(equation: str, inputs: Sequence[Shape]) -> int:
    sizes: dict[str | int, int] = {}
    for term, shape in zip(equation.partition("->")[0].split(","), inputs, strict=True):
        ahead, _, behind = term.replace(" ", "").partition("...")
        labels: list[str | int] = [*ahead, *range(len(ahead + behind) - len(shape), 0), *behind]
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())
