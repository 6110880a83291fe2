"""Finds where the batch lies in the tensors of a model that was exported for a fixed batch.

Such a file has the batch size built into its reshapes, often multiplied by a count of heads or
electrodes, so the numbers alone do not say which one to divide. Changing one trial at a time does.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from orbitalc.frontend.onnx_runner import run_file
from orbitalc.graph import Array, Port, Shape


def find_batch_axes(
    model: onnx.ModelProto, port: Port, shape: Shape, names: Sequence[str]
) -> dict[str, int]:
    """For each named tensor, the axis along which two trials reach different positions."""
    probed = onnx.ModelProto()
    probed.CopyFrom(model)
    del probed.graph.output[:]
    probed.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    base = np.random.default_rng(0).standard_normal((int(port.batch), *shape)).astype(port.dtype)
    batches = [base, base.copy(), base.copy()]
    batches[1][0], batches[2][1] = base[1], base[0]
    results = run_file(probed, [{port.name: batch} for batch in batches])

    def reached(before: Array, after: Array, axis: int) -> Array:
        changed = np.nan_to_num(before) != np.nan_to_num(after)
        return np.moveaxis(changed, axis, -1).reshape(-1, before.shape[axis]).any(0)

    axes: dict[str, int] = {}
    for name, (before, *afters) in zip(names, zip(*results, strict=True), strict=True):
        for axis in range(before.ndim):
            first, second = (reached(before, after, axis) for after in afters)
            if first.any() and second.any() and not (first & second).any():
                axes.setdefault(name, axis)
    return axes
