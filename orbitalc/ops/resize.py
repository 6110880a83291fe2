"""Nearest and linear resizing, read as gathers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from orbitalc.graph import Array, Constant, Node
from orbitalc.ops.arithmetic import binary
from orbitalc.ops.base import check_axis, require
from orbitalc.ops.indexing import take
from orbitalc.ops.reader import OnnxNode, reads

# From output positions, the scale and the input's size, to input positions.
_COORDINATES: dict[str, Callable[[Array, float, int], Array]] = {
    "asymmetric": lambda at, scale, size: at / scale,
    "half_pixel": lambda at, scale, size: (at + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda at, scale, size: ((at + 0.5) / scale - 0.5) * (len(at) > 1),
    "align_corners": lambda at, scale, size: at * (size - 1) / max(len(at) - 1, 1),
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


@reads("Resize")
def _read_resize(node: OnnxNode) -> Node:
    x, mode = node.x, node.get("mode", "nearest")
    coordinates = node.get("coordinate_transformation_mode", "half_pixel")
    require(node.opset >= 11, "its opset-10 form is not supported")
    require(mode in ("nearest", "linear"), f"mode {mode!r} is not supported")
    require(coordinates in _COORDINATES, f"coordinates {coordinates!r} are not supported")
    plain = node.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    require(
        plain and not node.get("antialias", 0), "antialiasing and aspect ratios are not supported"
    )
    axes = [node.axis(axis) for axis in node.get("axes", range(len(x.shape)))]
    sizes = node.setting("sizes", 3)
    scales = (
        [n / x.shape[a] for a, n in zip(axes, sizes, strict=True)]
        if sizes
        else node.setting("scales", 2)
    )
    for at, (axis, scale) in enumerate(zip(axes, scales, strict=True)):
        size = x.shape[axis]
        count = sizes[at] if sizes else int(size * scale)
        require(count <= 64 * size, "it enlarges an axis more than 64 times")
        check_axis(count)
        exact = coordinates != "align_corners" or abs(size * scale - count) < 1e-4
        require(exact, "runtimes disagree on align_corners with such scales; give sizes")
        places = _COORDINATES[coordinates](np.arange(count), scale, size).round(9).clip(0, size - 1)
        if mode == "nearest":
            places = _ROUNDINGS[node.get("nearest_mode", "round_prefer_floor")](places)
        x = _interpolated(x, axis, places, node.name)
    return x


def _interpolated(x: Node, axis: int, places: Array, name: str) -> Node:
    below = take(x, axis, np.floor(places).astype(int).tolist(), name)
    if not (shares := places % 1).any():
        return below
    above = take(x, axis, np.ceil(places).astype(int).tolist())
    shares = shares.astype(np.float32).reshape(-1, *[1] * (len(x.shape) - axis - 1))
    step = binary("Mul", binary("Sub", above, below), Constant(shares, f"{name}.shares", "fixed"))
    return binary("Add", below, step, name)
