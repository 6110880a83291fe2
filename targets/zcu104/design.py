"""Chooses how parallel an SPLR-ELM's core must be, and estimates what it then takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from orbitalc.errors import InputError
from orbitalc.splr.conv import ConvLayer
from orbitalc.splr.dense import DEGREE, TAP, DenseLayer
from orbitalc.splr.model import Elm
from orbitalc.targets.zcu104.memories import block_rams
from orbitalc.targets.zcu104.vivado import TITLES, limits_within

BEAT_BYTES = 16
_RESULT_BITS = 32
# Without a budget, the read-out keeps up with the hidden layer if this many synapses can.
_USUAL_SYNAPSES = 256
_LUT_MEMORY_DEPTH = 64
_KINDS = ("lut", "ff", "bram36", "dsp")


def bits_to_count(count: int) -> int:
    """Verilog's $clog2."""
    return (count - 1).bit_length()


@dataclass(frozen=True, eq=False)
class Design:
    """In a cycle, the hidden layer takes `width` inputs or blocks, and the read-out `lanes`."""

    elm: Elm
    width: int
    lanes: int
    has_front_end: bool = False

    @classmethod
    def choose(cls, elm: Elm, cycles: int | None = None, luts: int | None = None) -> Design:
        """The smallest that takes at most `cycles` for a frame. Refuses one that does not fit."""
        if not elm.settings.fixed_point:
            raise InputError("the core learns in fixed point; train without fixed_point=false")
        limits = limits_within(lut=luts)

        def excess(design: Design) -> list[str]:
            return [kind for kind, count in design.resources.items() if count > limits[kind]]

        designs = cls._within(elm, cycles or cls._usual_cycles(elm))
        design = min(designs, key=lambda design: (bool(excess(design)), design.resources["lut"]))
        if design.score_bits >= _RESULT_BITS:
            raise InputError("the scores would not fit 32 bits; train with fewer weight_bits")
        for kind in excess(design):
            raise InputError(
                f"at {design.cycles} cycles a frame the core needs about "
                f"{design.resources[kind]:,} {TITLES[kind]}, and may use {limits[kind]:,}; "
                "allow more --cycles, or train a smaller model"
            )
        return design

    @classmethod
    def restore(cls, elm: Elm, details: Mapping[str, Any], has_front_end: bool = False) -> Design:
        width, lanes = int(details["width"]), int(details["lanes"])
        if width not in _widths(elm) or not 1 <= lanes <= elm.layer.units:
            raise ValueError(f"this model has no core of width {width} with {lanes} lanes")
        return cls(elm, width, lanes, has_front_end)

    @classmethod
    def _usual_cycles(cls, elm: Elm) -> int:
        width, most = _widths(elm)[0], max(_USUAL_SYNAPSES // elm.classes, 1)
        return min(design.cycles for design in cls._by_lanes(elm, width) if design.lanes <= most)

    @classmethod
    def _within(cls, elm: Elm, cycles: int) -> list[Design]:
        designs = [design for width in _widths(elm) for design in cls._by_lanes(elm, width)]
        if not (quick := [design for design in designs if design.cycles <= cycles]):
            fewest = min(design.cycles for design in designs)
            raise InputError(f"this model takes at least {fewest} cycles a frame, not {cycles}")
        return quick

    @classmethod
    def _by_lanes(cls, elm: Elm, width: int) -> Iterator[Design]:
        units = elm.layer.units
        counts = np.unique(-(-units // np.arange(1, units + 1)))
        return (cls(elm, width, lanes) for lanes in counts.tolist())

    @property
    def words(self) -> int:
        return -(-self.elm.layer.units // self.lanes)

    @property
    def rows(self) -> tuple[int, int]:
        """How many rows a frame has on the stream, and the beats that each is padded to."""
        layer = self.elm.layer
        count = layer.image.rows if isinstance(layer, ConvLayer) else 1
        return count, -(-math.prod(layer.shape) // count // BEAT_BYTES)

    @property
    def cycles(self) -> int:
        """From one frame to the next, whether or not it learns."""
        layer, (rows, beats) = self.elm.layer, self.rows
        readout = self.words + bits_to_count(self.lanes) + self.elm.classes + 6
        if isinstance(layer, DenseLayer):
            return max(readout, beats * BEAT_BYTES // self.width)
        steps, settings = layer.blocks[1] // self.width, layer.settings
        # The rows from the first that writes hidden bits must wait for the read-out.
        held = (rows - settings.window - settings.pool + 1) * max(steps, beats) + steps + 5
        return max(readout, rows * max(steps, beats), held)

    @property
    def score_bits(self) -> int:
        settings, units = self.elm.settings, self.elm.layer.units
        growth = max(bits_to_count(units), bits_to_count(self.lanes) + 1)
        return settings.weight_bits + settings.average_shift + growth

    @property
    def sum_bits(self) -> int:
        """Of a dense unit. Only its last value matters, so it may wrap round on the way."""
        layer, settings = self.elm.layer, self.elm.settings
        assert isinstance(layer, DenseLayer)
        term = settings.input_bits + settings.hidden_bits + 1
        return max(layer.largest_excess.bit_length(), term) + 1

    @property
    def register_bits(self) -> int:
        """Of the dense layer's LFSR, which must make a cycle's weights with one XOR each."""
        made = self.width * self.elm.layer.units * self.elm.settings.hidden_bits
        return DEGREE << bits_to_count(-(-made // (DEGREE - TAP)))

    @cached_property
    def resources(self) -> dict[str, int]:
        """An estimate, fitted to Yosys' counts."""
        parts = self._hidden_resources(), self._readout_resources(), {"lut": 800, "ff": 600}
        return {kind: math.ceil(sum(part.get(kind, 0) for part in parts)) for kind in _KINDS}

    def _hidden_resources(self) -> dict[str, float]:
        layer, settings = self.elm.layer, self.elm.settings
        if isinstance(layer, DenseLayer):
            multiplies, bits = settings.hidden_bits > 1, self.sum_bits
            adders = self.width if multiplies else self.width // 2
            each = {
                "lut": (bits + 3) * (2 * adders - 1) + self.width * settings.hidden_bits,
                "ff": bits + 1 + self.register_bits / layer.units,
                "dsp": self.width * multiplies,
            }
            return {kind: count * layer.units for kind, count in each.items()}
        positions, bits = self.width * settings.pool * settings.filters, settings.input_bits + 2
        band = (settings.window + 1) * layer.image.columns * layer.image.channels * bits
        return {
            "lut": 0.75 * positions * settings.taps * bits + band,
            "ff": positions * 2 * bits + band + 2 * layer.units,
        }

    def _readout_resources(self) -> dict[str, float]:
        settings, synapses = self.elm.settings, self.lanes * self.elm.classes
        term = settings.weight_bits + settings.average_shift
        stored = settings.weight_bits + term * bool(settings.average_shift)
        logic, blocks = 2.3 * (stored + term), 0.0
        if self.words <= _LUT_MEMORY_DEPTH:
            logic += 8 * math.ceil(stored / (14 if self.words <= _LUT_MEMORY_DEPTH // 2 else 7))
        else:
            blocks = block_rams(self.words, stored)
        units = self.elm.layer.units
        return {
            "lut": synapses * logic + units,
            "ff": synapses * (3 * stored + 2 * term) + units,
            "bram36": synapses * blocks + (self.words > 256) * math.ceil(self.lanes / 36) / 2,
        }


def _widths(elm: Elm) -> list[int]:
    """More than four inputs would chain too many adders in one cycle."""
    if isinstance(elm.layer, DenseLayer):
        return [2, 4] if elm.settings.hidden_bits == 1 else [1, 2, 4]
    across = elm.layer.blocks[1]
    return [count for count in range(1, across + 1) if not across % count]
