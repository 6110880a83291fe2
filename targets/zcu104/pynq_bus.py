"""The registers and streams of a core on the ZCU104, through PYNQ.

This file is copied to the board. It needs only Python 3.8, NumPy and pynq.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

# The names that build.tcl gives to the blocks.
_CORE, _CLOCKING, _DMA_PREFIX = "core", "clocking", "dma_"
_DMA_CONTROL, _DMA_RESET = 0x00, 0x04
_WORD_BYTES = 4
# Contiguous memory is scarce, and a longer transfer is no faster.
_LARGEST_BUFFER = 1 << 24


class PynqBus:
    """Programs the FPGA. Use it from one thread at a time."""

    def __init__(self, bitstream_path: str | os.PathLike[str], timeout_s: float = 30.0) -> None:
        bitstream = Path(bitstream_path).absolute()
        handoff = bitstream.with_suffix(".hwh")
        for path in (bitstream, handoff):
            if not path.is_file():
                raise FileNotFoundError(f"{path} is missing; build.tcl makes the .bit and the .hwh")
        self._reference_mhz, self._built_mhz, registers = _read_handoff(handoff)
        self._pynq = _import_pynq()
        self._timeout_s = timeout_s
        self._overlay = self._pynq.Overlay(str(bitstream))
        self._check_reference_clock()
        self._registers = self._pynq.MMIO(*registers) if registers else None
        self._dmas = {
            name[len(_DMA_PREFIX) :]: getattr(self._overlay, name)
            for name in self._overlay.ip_dict
            if name.startswith(_DMA_PREFIX)
        }
        self._receiver = next(dma.recvchannel for dma in self._dmas.values() if dma.recvchannel)
        self._buffers: dict[Any, Any] = {}
        self._unfinished = False
        self.most_bytes: int = min(
            _LARGEST_BUFFER, *(dma.buffer_max_size for dma in self._dmas.values())
        )

    @property
    def clock_mhz(self) -> float:
        """The reference clock as the board's registers give it, times the MMCM's ratio."""
        return self._pynq.Clocks.fclk0_mhz * self._built_mhz / self._reference_mhz

    def read(self, offset: int) -> int:
        return int(self._registers_at(offset).read(int(offset)))

    def write(self, offset: int, value: int) -> None:
        """A negative value is written in two's complement."""
        if not -(1 << 31) <= int(value) < 1 << 32:
            raise ValueError(f"{value} does not fit a 32-bit register")
        self._registers_at(offset).write(int(offset), int(value) & 0xFFFF_FFFF)

    def exchange(self, inputs: Mapping[str, np.ndarray], result_words: int) -> np.ndarray:
        """Sends each array to its stream, all at once, and returns the core's int32 words."""
        if self._unfinished:
            raise RuntimeError("the last exchange did not finish; call restart() first")
        if not inputs:
            raise ValueError("an exchange needs at least one input")
        result_bytes = int(result_words) * _WORD_BYTES
        results = self._buffer(self._receiver, result_bytes, "the results")
        # The receiver goes first, so that results have somewhere to go.
        transfers = {"results": (self._receiver, result_bytes)}
        for name, values in inputs.items():
            transfers[f"the {name} stream"] = self._stage(name, values)

        self._unfinished = True
        for channel, size in transfers.values():
            channel.transfer(self._buffers[channel], nbytes=size)
        self._finish({name: channel for name, (channel, _) in transfers.items()})
        if self._receiver.transferred != result_bytes:
            raise RuntimeError(
                f"the core ended its results after {self._receiver.transferred // _WORD_BYTES} "
                f"words, not {result_words}"
            )
        self._unfinished = False
        return np.array(results[:result_bytes]).view(np.int32)

    def restart(self) -> None:
        """Abandons any transfers. What the core has already taken in stays there."""
        # PYNQ's stop() would wait for ever on a stalled stream.
        for dma in self._dmas.values():
            dma.write(_DMA_CONTROL, _DMA_RESET)
        if not self._soon(
            lambda: not any(dma.read(_DMA_CONTROL) & _DMA_RESET for dma in self._dmas.values())
        ):
            raise TimeoutError("a DMA did not come out of reset; load the bitstream again")
        for dma in self._dmas.values():
            dma.sendchannel.start()
        self._receiver.start()
        self._unfinished = False

    def close(self) -> None:
        """Frees the buffers, once no DMA can write to them."""
        if self._unfinished:
            self.restart()
        while self._buffers:
            self._buffers.popitem()[1].freebuffer()

    def _check_reference_clock(self) -> None:
        """Off its frequency, the MMCM may not lock, and then any access would hang the board."""
        actual = self._pynq.Clocks.fclk0_mhz
        if not math.isclose(actual, self._reference_mhz, rel_tol=1e-3):
            raise RuntimeError(
                f"pl_clk0 runs at {actual:g} MHz, but the overlay needs {self._reference_mhz:g}: "
                "the boot image sets up its PLLs differently from the ZCU104's preset"
            )

    def _registers_at(self, offset: int) -> Any:
        if self._registers is None:
            raise ValueError("this core has no registers")
        if offset % _WORD_BYTES or not 0 <= offset < self._registers.length:
            raise ValueError(f"there is no register at offset {offset:#x}")
        return self._registers

    def _stage(self, name: str, values: np.ndarray) -> tuple[Any, int]:
        """Copies an input to its channel's buffer, and returns the channel and the size."""
        if name not in self._dmas:
            raise ValueError(f"the overlay has no stream {name!r}, only {', '.join(self._dmas)}")
        dma = self._dmas[name]
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        beat = int(dma.description["parameters"]["c_m_axis_mm2s_tdata_width"]) // 8
        if data.size % beat:
            raise ValueError(f"{name}: {data.size} bytes are not whole beats of {beat} bytes")
        self._buffer(dma.sendchannel, data.size, name)[: data.size] = data
        return dma.sendchannel, data.size

    def _buffer(self, channel: Any, size: int, name: str) -> Any:
        if not 0 < size <= self.most_bytes:
            raise ValueError(f"{name}: a transfer takes 1 to {self.most_bytes} bytes, not {size}")
        if channel in self._buffers and self._buffers[channel].nbytes < size:
            self._buffers.pop(channel).freebuffer()
        if channel not in self._buffers:
            self._buffers[channel] = self._pynq.allocate((size,), dtype=np.uint8)
        return self._buffers[channel]

    def _finish(self, channels: Mapping[str, Any]) -> None:
        """PYNQ's wait() has no time limit, so it is called only when it will not wait."""

        def failed() -> list[str]:
            return [name for name, channel in channels.items() if channel.error]

        def busy() -> list[str]:
            return [name for name, channel in channels.items() if not channel.idle]

        if not self._soon(lambda: not busy() or bool(failed())):
            raise TimeoutError(
                f"after {self._timeout_s:g} s, the DMA is still busy with {' and '.join(busy())}: "
                "the core lacks an input that it waits for, or did not end its results with TLAST"
            )
        if failed():
            raise RuntimeError(
                f"the DMA failed on {' and '.join(failed())}: the core sent more than was "
                "expected, or a buffer is out of the DMA's reach"
            )
        for channel in channels.values():
            channel.wait()

    def _soon(self, condition: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + self._timeout_s
        while time.monotonic() < deadline:
            if condition():
                return True
        return condition()


def _import_pynq() -> Any:
    try:
        import pynq
    except ImportError as error:
        raise RuntimeError(
            "pynq cannot be imported; on the board, run as root with the Python of PYNQ's image"
        ) from error
    return pynq


def _read_handoff(path: Path) -> tuple[float, float, tuple[int, int] | None]:
    """The MMCM's input and output in MHz, and the address and size of the core's registers."""
    try:
        design = ElementTree.parse(path)
        ports = design.iterfind(f".//MODULE[@INSTANCE='{_CLOCKING}']/PORTS/PORT[@CLKFREQUENCY]")
        mhz = {port.attrib["NAME"]: float(port.attrib["CLKFREQUENCY"]) / 1e6 for port in ports}
        registers = None
        for window in design.iterfind(f".//MEMRANGE[@INSTANCE='{_CORE}']"):
            first, last = (int(window.attrib[key], 16) for key in ("BASEVALUE", "HIGHVALUE"))
            registers = first, last - first + 1
        return mhz["clk_in1"], mhz["clk_out1"], registers
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is not from orbitalc's build.tcl") from error
