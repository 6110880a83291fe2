"""The board's bus, against a stand-in for PYNQ."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest

from orbitalc.targets.zcu104 import pynq_bus
from orbitalc.targets.zcu104.pynq_bus import PynqBus
from tests.stand_ins import pynq

FRAMES = np.arange(96, dtype=np.uint8).reshape(3, 32)
LABELS = np.array([7, 1000, 2], np.uint32)
SUMS = FRAMES.sum(axis=1, dtype=np.int32)


class SummingCore:
    """Gives each frame's sum less its label."""

    def __init__(self):
        self.registers, self.stalled = {}, False

    def read(self, offset):
        return self.registers[offset]

    def write(self, offset, value):
        self.registers[offset] = value

    def exchange(self, inputs, result_words):
        if self.stalled:
            raise TimeoutError
        sums = inputs["frames"].reshape(-1, 32).sum(axis=1, dtype=np.int64)
        return sums - inputs.get("labels", 0)


@pytest.fixture
def core(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", pynq)
    return SummingCore()


@pytest.fixture
def bitstream(tmp_path, core):
    return pynq.plug(tmp_path, core, length_bits=10)


@pytest.fixture
def bus(bitstream):
    return PynqBus(bitstream, timeout_s=0.02)


def live_buffers():
    return [buffer.nbytes for buffer in pynq.board.buffers if not buffer.freed]


def test_registers_are_unsigned_words(bus, core):
    bus.write(8, np.int16(-2))
    bus.write(np.int64(0xFFC), 0x8000_0001)
    assert core.registers == {8: 0xFFFF_FFFE, 0xFFC: 0x8000_0001}
    assert bus.read(8) == 0xFFFF_FFFE
    with pytest.raises(ValueError, match="does not fit"):
        bus.write(8, 1 << 32)


@pytest.mark.parametrize("offset", [-4, 2, 0x1000])
def test_refuses_an_offset_with_no_register(bus, offset):
    with pytest.raises(ValueError, match="no register at"):
        bus.read(offset)


def test_a_core_may_have_one_stream_and_no_registers(tmp_path, core):
    bus = PynqBus(pynq.plug(tmp_path, core, {"frames": (32, np.uint8)}, has_axi_lite=False))
    assert bus.exchange({"frames": FRAMES}, 3).tolist() == SUMS.tolist()
    assert bus.most_bytes == 16 << 20
    with pytest.raises(ValueError, match="has no registers"):
        bus.read(0)


def test_results_are_signed_and_outlive_the_next_exchange(bus):
    first = bus.exchange({"frames": FRAMES[::-1], "labels": LABELS * 2}, 3)
    second = bus.exchange({"frames": FRAMES[:2]}, 2)
    assert (type(first), first.dtype) == (np.ndarray, np.int32)
    assert first.tolist() == (SUMS[::-1] - 2 * LABELS).tolist()
    assert first[1] < 0
    assert second.tolist() == SUMS[:2].tolist()


def test_buffers_are_reused_grown_and_freed(bus):
    for count in (2, 1, 2, 3):
        bus.exchange({"frames": FRAMES[:count]}, count)
    assert (len(pynq.board.buffers), live_buffers()) == (4, [12, 96])
    bus.close()
    assert live_buffers() == []


@pytest.mark.parametrize(
    ("inputs", "words", "message"),
    [
        ({}, 1, "at least one input"),
        ({"pixels": FRAMES}, 3, "no stream 'pixels', only frames, labels"),
        ({"frames": FRAMES[0, :20]}, 1, "whole beats of 16"),
        ({"frames": FRAMES, "labels": LABELS[:0]}, 3, "labels: .* not 0"),
        ({"frames": np.zeros(1024, np.uint8)}, 32, "1 to 1023 bytes, not 1024"),
        ({"frames": FRAMES}, 0, "results: .* not 0"),
        ({"frames": FRAMES}, 256, "results: .* not 1024"),
    ],
)
def test_a_refused_exchange_starts_nothing(bus, inputs, words, message):
    with pytest.raises(ValueError, match=message):
        bus.exchange(inputs, words)
    assert bus.exchange({"frames": FRAMES}, 3).tolist() == SUMS.tolist()


@pytest.mark.parametrize(
    ("stalled", "words", "error", "message"),
    [
        (True, 3, TimeoutError, "busy with results and the frames stream"),
        (False, 4, RuntimeError, "after 3 words, not 4"),
        (False, 2, RuntimeError, "failed on results"),
    ],
)
def test_restart_recovers_from_a_failed_exchange(bus, core, stalled, words, error, message):
    core.stalled = stalled
    with pytest.raises(error, match=message):
        bus.exchange({"frames": FRAMES}, words)
    core.stalled = False
    with pytest.raises(RuntimeError, match="call restart"):
        bus.exchange({"frames": FRAMES}, 3)
    bus.restart()
    assert bus.exchange({"frames": FRAMES}, 3).tolist() == SUMS.tolist()


def test_close_stops_the_dmas_before_it_frees_their_buffers(bus, core):
    core.stalled = True
    with pytest.raises(TimeoutError):
        bus.exchange({"frames": FRAMES}, 3)
    bus.close()
    assert live_buffers() == []


def test_restart_does_not_hang(bus):
    pynq.board.stuck_in_reset = True
    with pytest.raises(TimeoutError, match="load the bitstream again"):
        bus.restart()


def test_the_clock_is_read_from_the_board(bus, bitstream):
    assert bus.clock_mhz == 224
    pynq.Clocks.fclk0_mhz = 125
    assert bus.clock_mhz == 280
    with pytest.raises(RuntimeError, match="runs at 125 MHz, but the overlay needs 100"):
        PynqBus(bitstream)


@pytest.mark.parametrize("suffix", [".bit", ".hwh"])
def test_a_missing_file_is_named(bitstream, suffix):
    bitstream.with_suffix(suffix).unlink()
    with pytest.raises(FileNotFoundError, match=f"overlay{suffix} is missing"):
        PynqBus(bitstream)


@pytest.mark.parametrize("text", ["<EDKSYSTEM>", "<EDKSYSTEM/>"])
def test_refuses_a_damaged_or_foreign_overlay(bitstream, text):
    bitstream.with_suffix(".hwh").write_text(text)
    with pytest.raises(ValueError, match="is damaged, or is not from"):
        PynqBus(bitstream)


def test_says_where_pynq_is(bitstream, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", None)
    with pytest.raises(RuntimeError, match="on the board"):
        PynqBus(bitstream)


def test_the_file_stands_alone():
    nodes = list(ast.walk(ast.parse(Path(pynq_bus.__file__).read_text(), feature_version=(3, 8))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {node.names[0].name for node in nodes if isinstance(node, ast.Import)}
    assert {name.split(".")[0] for name in modules} - sys.stdlib_module_names == {"numpy", "pynq"}
