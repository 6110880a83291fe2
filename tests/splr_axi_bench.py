"""Runs inside the simulator: cocotbext-axi drives the core of elm.onnx, and stalls at random."""

import random

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import (
    AxiLiteBus,
    AxiLiteMaster,
    AxiResp,
    AxiStreamBus,
    AxiStreamSink,
    AxiStreamSource,
)

from orbitalc import SPLRClassifier
from orbitalc.splr.readout import Readout
from orbitalc.splr.storage import identity
from orbitalc.targets.zcu104 import driver
from orbitalc.targets.zcu104.design import Design
from orbitalc.targets.zcu104.layout import layout_of
from tests.splr_support import examples

FRAMES, LABELS = examples((6, 6), 3, 40, seed=1)
SHORT = 1 << 18


def pauses(seed):
    draw = random.Random(seed)
    while True:
        yield from [draw.random() < 0.4] * draw.randint(1, 6)


async def holds_until_taken(clock, valid, ready, *payload):
    waiting = None
    while True:
        await RisingEdge(clock)
        offered = [int(signal.value) for signal in payload] if valid.value else None
        assert waiting is None or offered == waiting
        waiting = None if ready.value else offered


class Bench:
    @classmethod
    async def start(cls, dut):
        self, model = cls(), SPLRClassifier.load("elm.onnx")
        self.elm, clocking = model.elm_, (dut.aclk, dut.aresetn, False)
        self.elm.readout.restore(Readout(self.elm.settings, 3, self.elm.layer.units).state)
        self.layout = layout_of(Design.choose(self.elm), model.provenance_)
        dut.aresetn.value = 0
        Clock(dut.aclk, 4, "ns").start()
        await ClockCycles(dut.aclk, 2)
        self.lite = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axi"), *clocking)
        self.frames = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis_frames"), *clocking)
        self.labels = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis_labels"), *clocking)
        self.results = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis_results"), *clocking)
        write, read = self.lite.write_if, self.lite.read_if
        channels = (
            write.aw_channel,
            write.w_channel,
            write.b_channel,
            read.ar_channel,
            read.r_channel,
        )
        for seed, channel in enumerate((self.frames, self.labels, self.results, *channels)):
            channel.set_pause_generator(pauses(seed))
        await ClockCycles(dut.aclk, 2)
        dut.aresetn.value = 1
        results = (getattr(dut, f"m_axis_results_t{x}") for x in ("valid", "ready", "data", "last"))
        cocotb.start_soon(holds_until_taken(dut.aclk, *results))
        cocotb.start_soon(
            holds_until_taken(dut.aclk, dut.s_axi_rvalid, dut.s_axi_rready, dut.s_axi_rdata)
        )
        await self.lite.write_dword(driver.MODE, 1)
        return self

    async def send(self, frames, labels, cut=None):
        await self.frames.send(driver.packed(frames, self.layout).tobytes()[:cut])
        await self.labels.send(np.asarray(labels, "<i4").tobytes())

    async def receive(self):
        """Up to TLAST, with a row for each frame."""
        return np.frombuffer((await self.results.recv()).tdata, "<i4").reshape(-1, 4)

    async def assert_weights(self):
        await self.lite.write_dword(driver.COMMAND, driver.REWIND)
        banks = self.elm.readout.average, self.elm.readout.weights
        for pair in np.stack(banks).T.reshape(-1, 2):
            words = await self.lite.read(driver.AVERAGE, 8)
            assert np.frombuffer(words.data, "<i4").tolist() == pair.tolist()


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def learns_in_batches_while_its_weights_are_read(dut):
    bench, batches = await Bench.start(dut), np.split(np.arange(40), [1, 9])
    for rows in batches:
        await bench.send(FRAMES[rows], LABELS[rows])
    for rows in batches:
        for _ in range(5):
            await bench.lite.read_dword(driver.WEIGHT)
        answers = (await bench.receive())[:, -1] & 0xFFFF
        assert answers.tolist() == bench.elm.learn(FRAMES[rows], LABELS[rows]).tolist()
    await bench.assert_weights()


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def learns_nothing_from_a_short_frame_or_without_a_class(dut):
    bench = await Bench.start(dut)
    await bench.send(FRAMES[:4], LABELS[:4], cut=-16)
    await bench.send(FRAMES[4:7], [LABELS[4], -1, 3])
    assert ((await bench.receive())[:, -1] & SHORT).tolist() == [0, 0, 0, SHORT]
    bench.elm.learn(FRAMES[[0, 1, 2, 4]], LABELS[[0, 1, 2, 4]])
    scores = (await bench.receive())[1:, :-1] * bench.elm.settings.score_unit
    assert scores.tolist() == bench.elm.scores(FRAMES[5:7]).tolist()
    assert await bench.lite.read_dword(driver.COUNTERS["short"]) == 1
    await bench.assert_weights()


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def answers_its_registers_while_the_results_are_blocked(dut):
    bench = await Bench.start(dut)
    bench.results.clear_pause_generator()
    bench.results.pause = True
    await bench.send(FRAMES, LABELS)
    await ClockCycles(dut.aclk, 1000)
    assert not dut.s_axis_frames_tready.value
    taken = await bench.lite.read_dword(driver.LEARNED)
    bench.elm.learn(FRAMES[:taken], LABELS[:taken])
    await bench.assert_weights()
    assert await bench.lite.read_dword(driver.ID) == identity(bench.elm)
    assert (await bench.lite.read(0x100, 4)).resp == AxiResp.SLVERR
    assert (await bench.lite.write(driver.MODE, b"\0")).resp == AxiResp.SLVERR
    bench.results.pause = False
    assert len(await bench.receive()) == len(FRAMES)
