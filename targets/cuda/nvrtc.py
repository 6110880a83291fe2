"""Compiles CUDA source to a GPU's machine code. It needs no GPU."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from orbitalc.codegen.gpu.device import Gpu
from orbitalc.errors import MissingToolError
from orbitalc.targets.cuda.bindings import binding, checked, nvrtc_version


@dataclass(frozen=True)
class Binary:
    """`registers` and `spilled_bytes` are a thread's, in the kernel that needs the most."""

    image: bytes
    registers: int
    spilled_bytes: int


@dataclass(frozen=True)
class Compiler:
    name: str
    compile: Callable[[str, Gpu], Binary]


def nvrtc_compiler() -> Compiler:
    return Compiler("NVRTC {}.{}".format(*nvrtc_version()), _compile)


def _compile(source: str, gpu: Gpu) -> Binary:
    major, minor = nvrtc_version()
    nvrtc = binding("nvrtc")
    if gpu.capability not in checked(nvrtc.nvrtcGetSupportedArchs()):
        raise MissingToolError(
            f"NVRTC {major}.{minor} cannot compile for {gpu.architecture}; install the "
            "cuda-bindings[all] of a CUDA version that supports this GPU"
        )
    options = [f"--gpu-architecture={gpu.architecture}", "--std=c++17", "--ptxas-options=-v"]
    # NVRTC's own cache would answer without the assembler's report.
    options += ["--no-cache"] * ((major, minor) >= (12, 9))
    program = checked(nvrtc.nvrtcCreateProgram(source.encode(), b"model.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
        checked(nvrtc.nvrtcGetProgramLog(program, log))
        if status:
            raise RuntimeError(f"NVRTC refused the generated code:\n{log.decode()}")
        image = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, image))
    finally:
        nvrtc.nvrtcDestroyProgram(program)

    def most(pattern: bytes) -> int:
        return max(map(int, re.findall(pattern, log)))

    return Binary(bytes(image), most(rb"Used (\d+) registers"), most(rb"(\d+) bytes spill stores"))
