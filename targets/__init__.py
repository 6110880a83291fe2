"""Back ends. Each loads on first use, and other packages add theirs through an entry point."""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from orbitalc.errors import InputError

if TYPE_CHECKING:
    from orbitalc.targets.base import Target

_GROUP = "orbitalc.targets"
_BUILT_IN = {
    "onnx": "orbitalc.targets.onnx_runtime:OnnxTarget",
    "cpu": "orbitalc.targets.cpu.target:CpuTarget",
    "cuda": "orbitalc.targets.cuda.target:CudaTarget",
    "jetson-fp16": "orbitalc.targets.jetson.target:JetsonFp16Target",
    "jetson-int8": "orbitalc.targets.jetson.target:JetsonInt8Target",
    "zcu104-hls": "orbitalc.targets.zcu104.hls.target:HlsTarget",
    "zcu104-splr": "orbitalc.targets.zcu104.splr:SplrTarget",
}


def target_names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=_GROUP).names)]))


def get_target(name: str) -> Target:
    if name in _BUILT_IN:
        entry = EntryPoint(name, _BUILT_IN[name], _GROUP)
    elif name in target_names():
        entry = entry_points(group=_GROUP)[name]
    else:
        raise InputError(f"there is no target {name!r}; choose from {', '.join(target_names())}")
    target: Target = entry.load()()
    return target
