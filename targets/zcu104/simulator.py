"""A design's real Verilog in Verilator, behind the same calls as the board's bus."""

from __future__ import annotations

import ctypes
import shutil
import weakref
from collections.abc import Mapping
from ctypes import c_int64, c_uint32, c_void_p

import numpy as np

from orbitalc.devices import thread_count
from orbitalc.errors import CheckError
from orbitalc.graph import Array
from orbitalc.targets.zcu104.design import BEAT_BYTES, Design
from orbitalc.targets.zcu104.templating import verbatim
from orbitalc.targets.zcu104.tools import made_by
from orbitalc.targets.zcu104.verilog import TOP, verilog_files

# Generate loops run once for each hidden unit.
UNROLLING = ("--unroll-count", "65536")
_BENCH = "bench.cpp"
_SIGNATURES = {
    "open": (c_void_p, []),
    "close": (None, [c_void_p]),
    "reset": (None, [c_void_p]),
    "read": (c_int64, [c_void_p, c_uint32, c_int64]),
    "write": (c_int64, [c_void_p, c_uint32, c_uint32, c_int64]),
    "exchange": (c_int64, [c_void_p, *[c_void_p, c_int64] * 3, c_uint32, c_int64]),
}
# A core that moves nothing for this many frames' time has hung.
_PATIENCE_FRAMES = 100


def has_verilator() -> bool:
    return shutil.which("verilator") is not None


class SimulatedBus:
    """`cycles` are those of the latest exchange. Each stream pauses in `stall_percent` of them."""

    # Ctrl-C is heard between exchanges.
    most_bytes = 1 << 18

    def __init__(self, design: Design) -> None:
        files = verilog_files(design) | {_BENCH: verbatim(_BENCH)}
        command = ["verilator", "--cc", "--exe", "--build", "--top-module", TOP, *UNROLLING]
        command += ["-Wno-fatal", "-CFLAGS", "-fPIC", "-LDFLAGS", "-shared", "-o", "core.so"]
        # Each C++ file parses a header with every signal in it, so few files build faster.
        command += ["--output-split", "100000", "--output-split-cfuncs", "1000"]
        command += ["-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0", *files]
        jobs = ["-j", str(thread_count(None))]
        self._library = ctypes.CDLL(str(made_by(command, files, "obj_dir/core.so", jobs)))
        for name, signature in _SIGNATURES.items():
            function = getattr(self._library, f"bench_{name}")
            function.restype, function.argtypes = signature
        self._bench, self._patience = self._library.bench_open(), _PATIENCE_FRAMES * design.cycles
        weakref.finalize(self, self._library.bench_close, self._bench)
        self.cycles = self.stall_percent = 0

    def read(self, offset: int) -> int:
        return _answered(self._library.bench_read(self._bench, offset, self._patience))

    def write(self, offset: int, value: int) -> None:
        _answered(self._library.bench_write(self._bench, offset, value, self._patience))

    def exchange(self, inputs: Mapping[str, Array], result_words: int) -> Array:
        frames = np.ascontiguousarray(inputs["frames"], np.uint8)
        labels = np.ascontiguousarray(inputs.get("labels", ()), np.uint32)
        results = np.empty(result_words, np.int32)
        streams = (
            (frames, frames.size // BEAT_BYTES),
            (labels, labels.size),
            (results, result_words),
        )
        arguments = [x for array, count in streams for x in (array.ctypes.data, count)]
        self.cycles = _answered(
            self._library.bench_exchange(
                self._bench, *arguments, self.stall_percent, self._patience
            )
        )
        return results

    def restart(self) -> None:
        """No transfer outlives its exchange."""

    def reset(self) -> None:
        """Pulses aresetn."""
        self._library.bench_reset(self._bench)


def _answered(result: int) -> int:
    if result < 0:
        raise CheckError("the simulated core hung, refused an access or misplaced TLAST")
    return result
