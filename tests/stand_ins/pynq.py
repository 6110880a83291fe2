"""The part of PYNQ that the bus uses, with its rules, in front of a core in Python.

    monkeypatch.setitem(sys.modules, "pynq", pynq)
    bus = PynqBus(pynq.plug(tmp_path, core))

The core has `read`, `write` and `exchange`. The last word that `exchange` returns carries TLAST.
If it raises TimeoutError, TLAST never comes.
"""

from pathlib import Path
from types import SimpleNamespace

import numpy as np

CORE_ADDRESS, CORE_BYTES = 0xA0000000, 0x1000
# Each input's width in bits, and the type in which the core gets it.
STREAMS = {"frames": (128, np.uint8), "labels": (32, np.uint32)}

Clocks = SimpleNamespace(fclk0_mhz=100.0)
board = SimpleNamespace()


def plug(folder, core, streams=STREAMS, clock_mhz=224, length_bits=26, has_axi_lite=True):
    """Puts `core` on a fresh board, and returns the path of its bitstream."""
    vars(board).update(
        core=core, streams=streams, length_bits=length_bits, buffers=[], stuck_in_reset=False
    )
    Clocks.fclk0_mhz = 100.0
    last = CORE_ADDRESS + CORE_BYTES - 1
    registers = f'<MEMRANGE INSTANCE="core" BASEVALUE="{CORE_ADDRESS:#x}" HIGHVALUE="{last:#x}"/>'
    (folder / "overlay.hwh").write_text(
        f"""<EDKSYSTEM><MODULES>
        <MODULE INSTANCE="clocking"><PORTS>
          <PORT NAME="clk_in1" CLKFREQUENCY="100000000"/>
          <PORT NAME="clk_out1" CLKFREQUENCY="{clock_mhz * 1e6:.0f}"/>
          <PORT NAME="locked"/>
        </PORTS></MODULE>
        <MODULE INSTANCE="ps"><MEMORYMAP>{registers if has_axi_lite else ""}</MEMORYMAP></MODULE>
        </MODULES></EDKSYSTEM>"""
    )
    (folder / "overlay.bit").write_bytes(b"bitstream")
    return folder / "overlay.bit"


class PynqBuffer(np.ndarray):
    freed = False

    def freebuffer(self):
        channels = [board.receiver, *board.senders.values()]
        assert all(channel.buffer is not self for channel in channels), "a DMA is still using it"
        self.freed = True


def allocate(shape, dtype="u4"):
    board.buffers.append(np.zeros(shape, dtype).view(PynqBuffer))
    return board.buffers[-1]


class MMIO:
    def __init__(self, base_addr, length=4):
        assert base_addr == CORE_ADDRESS, "nothing answers at this address"
        self.length = length

    def read(self, offset=0):
        self._check(offset)
        return int(board.core.read(offset)) & 0xFFFFFFFF

    def write(self, offset, data):
        self._check(offset)
        if type(data) is not int:
            raise ValueError("PYNQ writes an int, not a NumPy number")
        board.core.write(offset, int(np.uint32(data)))

    def _check(self, offset):
        if offset % 4 or not 0 <= offset < self.length:
            raise MemoryError("the offset is unaligned or out of range")


class _Channel:
    def __init__(self, most_bytes):
        self._most_bytes = most_bytes
        self.reset()
        self.start()

    def reset(self):
        self.running = self.error = self.done = self.forwarded = False
        self.buffer, self.size, self.transferred = None, 0, 0

    def start(self):
        self.running, self._first_transfer = not self.error, True

    @property
    def idle(self):
        _run_core()
        return self.done

    def transfer(self, array, start=0, nbytes=0):
        if not self.running:
            raise RuntimeError("the channel is halted")
        if not (self.done or self._first_transfer):
            raise RuntimeError("the channel is busy")
        if not isinstance(array, PynqBuffer):
            raise AttributeError("the array has no physical_address")
        assert not array.freed and start == 0 and nbytes <= array.nbytes
        size = nbytes or array.nbytes
        if size > self._most_bytes:
            raise ValueError("the transfer is longer than the length register holds")
        self.buffer, self.size, self.transferred = array, size, 0
        self.done = self.forwarded = self._first_transfer = False

    def wait(self):
        if not self.running:
            raise RuntimeError("the channel is halted")
        assert self.idle, "PYNQ would wait for ever"
        self.transferred = self.size

    def data(self):
        return np.asarray(self.buffer).reshape(-1).view(np.uint8)[: self.size]

    def complete(self):
        self.buffer, self.done = None, True


def _run_core():
    """Time passes when a channel is polled. With no receiver, the core stalls."""
    receiver = board.receiver
    senders = {name: each for name, each in board.senders.items() if each.buffer is not None}
    if not senders or receiver.buffer is None or receiver.forwarded:
        return
    receiver.forwarded = True
    inputs = {
        name: each.data().view(board.streams[name][1]).copy() for name, each in senders.items()
    }
    try:
        words = board.core.exchange(inputs, receiver.size // 4)
    except TimeoutError:
        return
    for sender in senders.values():
        sender.complete()
    results = np.ascontiguousarray(words, np.int32).reshape(-1).view(np.uint8)
    if results.size > receiver.size:
        receiver.error, receiver.running = True, False
    elif results.size:
        receiver.size = results.size
        receiver.data()[:] = results
        receiver.complete()


class _Dma:
    def __init__(self, bits, receives):
        self.description = {"parameters": {"c_m_axis_mm2s_tdata_width": str(bits)}}
        self.buffer_max_size = (1 << board.length_bits) - 1
        self.sendchannel = _Channel(self.buffer_max_size)
        self.recvchannel = _Channel(self.buffer_max_size) if receives else None

    def read(self, offset=0):
        assert offset == 0, "only the control register is modelled"
        return 4 if board.stuck_in_reset else int(self.sendchannel.running)

    def write(self, offset, value):
        assert (offset, value) == (0, 4), "only the reset is modelled"
        for channel in filter(None, [self.sendchannel, self.recvchannel]):
            channel.reset()


class Overlay:
    def __init__(self, bitfile_name):
        if not isinstance(bitfile_name, str):
            raise TypeError("the name of the bitstream must be a str")
        for suffix in (".bit", ".hwh"):
            Path(bitfile_name).with_suffix(suffix).stat()
        dmas = {
            name: _Dma(bits, receives=at == 0)
            for at, (name, (bits, _)) in enumerate(board.streams.items())
        }
        board.senders = {name: dma.sendchannel for name, dma in dmas.items()}
        board.receiver = next(iter(dmas.values())).recvchannel
        self.ip_dict = {"ps": {}, "core": {}}
        for name, dma in dmas.items():
            self.ip_dict[f"dma_{name}"] = dma.description
            setattr(self, f"dma_{name}", dma)
