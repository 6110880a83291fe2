"""The system's C compiler, and the processor that it builds for."""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orbitalc.codegen.machine import MACHINES, Machine
from orbitalc.errors import MissingToolError
from orbitalc.waiting import slow_step


@dataclass(frozen=True)
class Toolchain:
    """`macros` are those it predefines, which name its version and every processor feature."""

    command: tuple[str, ...]
    macros: str

    def defines(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros

    @property
    def machine(self) -> Machine:
        known = {"__AVX512F__": "avx512", "__AVX2__": "avx2", "__ARM_NEON": "neon"}
        return MACHINES[next((known[macro] for macro in known if self.defines(macro)), "sse")]

    def build_extension(self, source: Path) -> Path:
        """A shared library that finds Python's functions in the process that loads it."""
        library = source.resolve().with_suffix(".so")
        flags = ["-O2", "-ffp-contract=fast", "-fPIC", "-shared"]
        if self.defines("__APPLE__"):
            flags += ["-undefined", "dynamic_lookup"]
        if not self.defines("__clang__"):
            # The loops are vectorized already, and GCC's tuning for Zen would split multiply-adds.
            flags += ["-fno-tree-vectorize", "--param=avoid-fma-max-bits=0"]
        with slow_step("Compiling C, once for each model"):
            _run([*self.command, *flags, str(source.resolve()), "-o", str(library)])
        return library


def system_toolchain() -> Toolchain:
    return _toolchain(os.environ.get("CC") or "cc", os.environ.get("PATH"))


def has_compiler() -> bool:
    try:
        return bool(system_toolchain())
    except MissingToolError:
        return False


@cache
def _toolchain(compiler: str, path: str | None) -> Toolchain:
    try:
        program, *rest = shlex.split(compiler)
    except ValueError:
        raise MissingToolError(f"CC is {compiler!r}, which is not a command") from None
    if not shutil.which(program, path=path):
        raise MissingToolError(
            f"generated C needs a C compiler, and {program!r} was not found; install GCC or "
            "Clang (Debian: apt install gcc; macOS: xcode-select --install), or set CC"
        )
    native = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
    chosen = any(flag.startswith(("-march=", "-mcpu=")) for flag in rest)
    command = (program, *rest) if chosen else (program, *rest, native)
    return Toolchain(command, _run([*command, "-dM", "-E", "-x", "c", os.devnull]))


def _run(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise MissingToolError(
            f"the C compiler failed: {shlex.join(command)}: {result.stderr[:800]}"
        )
    return result.stdout
