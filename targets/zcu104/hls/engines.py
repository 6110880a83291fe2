"""The circuits that can compute a stage, and an estimate of what each takes.

The figures come from counting the loops and arrays in the C++. No synthesis has confirmed them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from orbitalc.targets.zcu104.design import BEAT_BYTES, bits_to_count
from orbitalc.targets.zcu104.hls.stages import (
    DSP_LONG_BITS,
    DSP_SHORT_BITS,
    Curve,
    Input,
    MaxPool,
    Mix,
    Stage,
)
from orbitalc.targets.zcu104.memories import block_rams

# Users report that synthesis stops on long windows in hls4ml's convolution, which also spends a
# cycle of each step on every tap. Those, groups and dilations go to a layer of ours.
_MOST_STOCK_TAPS, _MOST_STOCK_INPUTS = 16, 2048
_MOST_MULTIPLIERS = 2048
# What one LUT holds as a memory, and chooses between as part of a multiplexer.
_LUT_WORDS, _MUX_INPUTS = 64, 3
# The cycles that a loop of multiply-adds takes to start and to drain, besides its adder tree.
_LOOP_OVERHEAD = 8
_CONTROL = 150

Resources = dict[str, float]


def value_bytes(stage: Stage) -> int:
    """Of an input's value on the DMA's stream."""
    return 2 if stage.format.bits <= 16 else 4


def memory(words: int, bits: int, in_blocks: bool = False) -> Resources:
    if in_blocks or words > _LUT_WORDS:
        return {"bram36": block_rams(words, bits)}
    return {"lut": bits}


def added(*parts: Mapping[str, float]) -> Resources:
    kinds = ("dsp", "bram36", "uram", "lut", "ff")
    return {kind: sum(part.get(kind, 0) for part in parts) for kind in kinds}


@dataclass(frozen=True, eq=False)
class Engine:
    """By default it passes on one step in each cycle."""

    stage: Stage
    # How many outputs it works on in a cycle, and how many parts of their window.
    lanes: int = 1
    segments: int = 1

    @property
    def multipliers(self) -> int:
        return 0

    @property
    def reuse(self) -> int:
        """How many times each multiplier works for one step of output."""
        return 1

    @property
    def read_cycles(self) -> int:
        """For each step that it takes."""
        return 1

    @property
    def write_cycles(self) -> int:
        """For each step that it gives, during which it takes none."""
        return 0

    @property
    def busy_cycles(self) -> int:
        stage = self.stage
        taken = max(stage.steps, *(source.steps for source in stage.sources), 0)
        return taken * self.read_cycles + stage.steps * self.write_cycles

    @cached_property
    def resources(self) -> Resources:
        stage = self.stage
        step = stage.channels * stage.format.bits
        common = {"dsp": self.multipliers, "lut": _CONTROL + step, "ff": _CONTROL + 2 * step}
        return added(common, {"lut": step * stage.can_saturate}, *self._parts())

    def _parts(self) -> Iterator[Resources]:
        stage = self.stage
        if isinstance(stage, MaxPool):
            held = stage.window.taps * stage.channels * stage.format.bits
            yield {"lut": held, "ff": held}


class Unpacker(Engine):
    @property
    def read_cycles(self) -> int:
        return -(-self.stage.channels * value_bytes(self.stage) // BEAT_BYTES)


class CurveEngine(Engine):
    stage: Curve

    @property
    def multipliers(self) -> int:
        """One blends two knots, and one squares. Each takes two if its factors are too wide."""
        stage = self.stage
        blend = 1 + (stage.table_format.bits + 1 > DSP_LONG_BITS)
        square = 1 + (stage.source.format.bits > DSP_SHORT_BITS)
        return self.lanes * (blend + stage.squares * square)

    @property
    def reuse(self) -> int:
        return self.stage.channels // self.lanes

    @property
    def read_cycles(self) -> int:
        return self.reuse

    @property
    def open_windows(self) -> int:
        return -(-self.stage.window.taps // self.stage.window.stride)

    def _parts(self) -> Iterator[Resources]:
        stage, total = self.stage, self.stage.total_format.bits
        tables = block_rams(stage.table.size, stage.table_format.bits) * self.lanes
        yield {"bram36": tables, "lut": self.lanes * 12 * total, "ff": self.lanes * 8 * total}
        if stage.window.taps > 1:
            yield {"lut": stage.channels * total, "ff": stage.channels * total}
        if self.open_windows > 1:
            yield memory(self.open_windows * self.reuse, self.lanes * total)


class StockEngine(Engine):
    """hls4ml's Conv1D or Dense, with its Resource strategy."""

    stage: Mix

    @property
    def is_dense(self) -> bool:
        return self.stage.window.taps == self.stage.source.steps

    @property
    def multipliers(self) -> int:
        return self.lanes * self.segments

    @property
    def reuse(self) -> int:
        return self.stage.weights.size // self.multipliers

    @property
    def read_cycles(self) -> int:
        return 1 if self.is_dense else self.stage.window.taps + 1

    @property
    def write_cycles(self) -> int:
        return self.reuse + _LOOP_OVERHEAD + bits_to_count(self.segments)

    def _parts(self) -> Iterator[Resources]:
        stage, sums = self.stage, self.stage.exact_format.bits
        window = stage.weights[..., 0].size * stage.source.format.bits
        yield {
            "lut": window / _MUX_INPUTS + stage.channels * sums,
            "ff": window + stage.channels * sums,
        }
        yield {"lut": self.multipliers * sums, "ff": self.multipliers * sums}
        yield memory(self.reuse, self.multipliers * stage.weight_format.bits, self.reuse > 1)


class RingEngine(Engine):
    """Our convolution, whose window lies in `segments` rings of memory, one after the other."""

    stage: Mix

    @property
    def segment_taps(self) -> int:
        return -(-self.stage.window.taps // self.segments)

    @property
    def multipliers(self) -> int:
        return self.lanes * self.segments * self.stage.source.channels

    @property
    def reuse(self) -> int:
        return self.stage.weights.shape[3] // self.lanes * self.segment_taps

    @property
    def read_cycles(self) -> int:
        return 3

    @property
    def write_cycles(self) -> int:
        tree = bits_to_count(self.segments * self.stage.weights.shape[2])
        return self.reuse + _LOOP_OVERHEAD + tree

    def _parts(self) -> Iterator[Resources]:
        stage, sums = self.stage, self.stage.exact_format.bits
        width = self.segments * stage.source.channels * stage.source.format.bits
        depth = math.ceil(self.segment_taps * stage.window.dilation / _LUT_WORDS)
        yield {"lut": 1.25 * width * depth, "ff": width}
        yield {"lut": self.multipliers * sums, "ff": self.multipliers * sums}
        yield memory(self.reuse, self.multipliers * stage.weight_format.bits)


def engines_for(stage: Stage) -> list[Engine]:
    return [engine for engine in _all_for(stage) if engine.multipliers <= _MOST_MULTIPLIERS]


def _all_for(stage: Stage) -> list[Engine]:
    if isinstance(stage, Curve):
        return [CurveEngine(stage, lanes) for lanes in _divisors(stage.channels)]
    if not isinstance(stage, Mix):
        return [Unpacker(stage) if isinstance(stage, Input) else Engine(stage)]
    taps, groups, depth, made = stage.weights.shape
    is_short = taps <= _MOST_STOCK_TAPS or taps == stage.source.steps
    if groups == stage.window.dilation == 1 and is_short and taps * depth <= _MOST_STOCK_INPUTS:
        # These are the reuse factors that hls4ml accepts.
        sizes = [(lanes, 1) for lanes in _divisors(made)]
        sizes += [(made, segments) for segments in _divisors(taps * depth)[1:]]
        return [StockEngine(stage, *size) for size in sizes]
    counts = sorted({-(-taps // each) for each in range(1, taps + 1)})
    return [RingEngine(stage, lanes, count) for lanes in _divisors(made) for count in counts]


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if not number % each]
