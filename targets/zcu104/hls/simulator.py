"""A circuit's real C++ in C simulation, behind the same calls as the board's bus."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import threading
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from orbitalc.errors import CheckError
from orbitalc.graph import Array
from orbitalc.targets.cache import cached_file, generator_digest
from orbitalc.targets.zcu104.design import BEAT_BYTES
from orbitalc.targets.zcu104.hls.circuit import Circuit
from orbitalc.targets.zcu104.hls.project import has_hls4ml, write_hls
from orbitalc.targets.zcu104.tools import run_tool

_HERE = Path(__file__).parent
_FLAGS = ("-O2", "-std=c++14", "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-ftree-vectorize")
# It does not matter to a simulation.
_CLOCK_MHZ = 200.0
# hls4ml's layers keep their windows in static variables, which all users of a library share.
_LOCKS: dict[Path, threading.Lock] = {}


def cannot_simulate() -> str | None:
    if not has_hls4ml():
        return "hls4ml is not installed"
    return None if _compiler() else "there is no C++ compiler"


def _compiler() -> str | None:
    names = filter(None, (os.environ.get("CXX"), "g++", "clang++"))
    return next(filter(None, map(shutil.which, names)), None)


class SimulatedDecoder:
    is_simulated = True
    # Ctrl-C is heard between exchanges.
    most_bytes = 1 << 20

    def __init__(self, circuit: Circuit, flags: Sequence[str] = ()) -> None:
        path = _library(circuit, [_compiler() or "g++", *_FLAGS, *flags])
        self._lock = _LOCKS.setdefault(path, threading.Lock())
        self._exchange = ctypes.CDLL(str(path)).exchange
        self._exchange.restype = ctypes.c_int64
        self._exchange.argtypes = [ctypes.c_void_p, ctypes.c_int64] * 2

    def exchange(self, inputs: Mapping[str, Array], result_words: int) -> Array:
        frames, results = np.ascontiguousarray(inputs["frames"]), np.empty(result_words, np.int32)
        sent = frames.ctypes.data, frames.nbytes // BEAT_BYTES
        with self._lock:
            received = self._exchange(*sent, results.ctypes.data, results.nbytes)
        if received != results.nbytes:
            raise CheckError("the simulated decoder gave too few or too many words before TLAST")
        return results

    def restart(self) -> None:
        """No transfer outlives its exchange."""


def _library(circuit: Circuit, command: list[str]) -> Path:
    def build(folder: Path) -> list[Path]:
        write_hls(folder, circuit, _CLOCK_MHZ)
        for name in ("simulation.cpp", "ap_axi_sdata.h"):
            shutil.copyfile(_HERE / "templates" / name, folder / name)
        files = sorted((folder / "firmware" / "weights").glob("*.txt"))
        rows = [f'{{"{file.name}", "{file.read_text()}"}},\n' for file in files]
        (folder / "weights.inc").write_text("".join(rows) + '{"", ""}\n')
        _quicken(folder / "firmware" / "ap_types" / "etc" / "ap_private.h")
        includes = ["-I.", "-Ifirmware/ap_types"]
        run_tool([*command, *includes, "simulation.cpp", "-o", "decoder.so"], str(folder))
        return [folder / "decoder.so"]

    # Naming what the C++ is made from, and not the C++, spares a later load the import of hls4ml.
    sizes = [(engine.lanes, engine.segments) for engine in circuit.engines]
    facts = generator_digest(), version("hls4ml"), os.uname().machine, command, sizes
    return cached_file("zcu104", repr((facts, circuit.network.record)).encode(), ".so", build)


def _quicken(header: Path) -> None:
    """Adds a twin without `volatile` to the function that every ap_fixed operation ends in.

    The arithmetic stays the same, but the compiler may then keep values in registers.
    """
    function = r"(?s)(  INLINE void clearUnusedBits\(void\)) volatile(\n.*?\n  }\n)"
    text = header.read_text(encoding="latin-1")
    header.write_text(re.sub(function, r"\g<0>\1\2", text, count=1), encoding="latin-1")
