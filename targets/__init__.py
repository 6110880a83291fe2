"""Back ends. Each loads on first use, and other packages add theirs through an entry point."""

from __future__ import annotations

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from orbitalc.errors import InputError, MissingToolError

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
        return EntryPoint(name, _BUILT_IN[name], _GROUP).load()()
    if name not in target_names():
        raise InputError(f"there is no target {name!r}; choose from {', '.join(target_names())}")
    entry = entry_points(group=_GROUP)[name]
    try:
        return entry.load()()
    except Exception as error:  # another package's code may raise anything
        package = entry.dist.name if entry.dist else entry.module
        raise MissingToolError(
            f"the target {name} does not load ({error}); repair or uninstall {package}"
        ) from error
