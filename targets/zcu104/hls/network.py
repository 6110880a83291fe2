"""A whole decoder in fixed point, and the ONNX metadata that holds it."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from orbitalc.errors import ModelError
from orbitalc.frontend.limits import MAX_MODEL_BYTES
from orbitalc.graph import Array, Shape
from orbitalc.ops import Window
from orbitalc.targets.zcu104.hls.formats import Format
from orbitalc.targets.zcu104.hls.stages import Add, Curve, Input, MaxPool, Mix, Pad, Relu, Stage

METADATA_KEY = "orbitalc.hls"
FORMAT_VERSION = 1
WIDEST_DATA_BITS = 24
_KINDS = {kind.__name__: kind for kind in (Input, Pad, Relu, MaxPool, Add, Mix, Curve)}
# Small enough for a processor's cache.
_VALUES_AT_ONCE = 2**19


@dataclass(frozen=True, eq=False)
class Network:
    """The first stage takes a trial of `shape` with its `axes` in that order. The last answers.

    One that `feeds_head` answers with an SPLR-ELM's levels, whose clipping is part of that model.
    """

    shape: Shape
    axes: tuple[int, ...]
    stages: tuple[Stage, ...]
    feeds_head: bool = False

    @property
    def input(self) -> Stage:
        return self.stages[0]

    @property
    def output(self) -> Stage:
        return self.stages[-1]

    @property
    def output_size(self) -> int:
        return self.output.steps * self.output.channels

    @cached_property
    def watched(self) -> tuple[Stage, ...]:
        """The stages that some trial may saturate."""
        stages = self.stages[:-1] if self.feeds_head else self.stages
        return tuple(stage for stage in stages if stage.can_saturate)

    def as_stream(self, trials: Array) -> Array:
        moved = trials.transpose(0, *(axis + 1 for axis in self.axes))
        return moved.reshape(len(trials), self.input.steps, self.input.channels)

    def __call__(self, trials: Array) -> tuple[Array, Array]:
        """For each trial, the last stage's whole numbers, and which of `watched` saturated."""
        results = np.empty((len(trials), self.output_size), np.int64)
        flags = np.empty((len(trials), len(self.watched)), bool)
        largest = max(stage.steps * stage.channels for stage in self.stages)
        batch = max(_VALUES_AT_ONCE // largest, 4)
        for start in range(0, len(trials), batch):
            rows = slice(start, start + batch)
            values = {self.input: self.input.format.nearest(self.as_stream(trials[rows]))}
            for stage in self.stages[1:]:
                values[stage] = stage(*(values[source] for source in stage.sources))
            results[rows] = values[self.output].reshape(-1, self.output_size)
            flags[rows] = np.transpose([x.format.is_saturated(values[x]) for x in self.watched])
        return results, flags

    @cached_property
    def record(self) -> str:
        numbers = {stage: at for at, stage in enumerate(self.stages)}
        stages = [
            {"kind": type(stage).__name__}
            | {field.name: _encoded(getattr(stage, field.name), numbers) for field in fields(stage)}
            for stage in self.stages
        ]
        parts = {"shape": self.shape, "axes": self.axes, "feeds_head": self.feeds_head}
        return json.dumps({"version": FORMAT_VERSION, **parts, "stages": stages})

    @cached_property
    def identity(self) -> int:
        """31 bits that tell it from other networks, and do not depend on zlib's version."""
        digest = hashlib.sha256(repr((self.shape, self.axes)).encode())
        for stage in self.stages:
            for field in fields(stage)[2:]:
                value = getattr(stage, field.name)
                is_array = isinstance(value, np.ndarray)
                digest.update(value.astype("<i8").tobytes() if is_array else repr(value).encode())
        return int(digest.hexdigest()[:8], 16) >> 1


def stored_network(metadata: Mapping[str, str]) -> Network:
    try:
        record = json.loads(metadata[METADATA_KEY])
        if (version := int(record["version"])) <= FORMAT_VERSION:
            return _restore(record)
    except (ValueError, LookupError, TypeError, ArithmeticError, zlib.error) as error:
        raise ModelError(f"the model's {METADATA_KEY} metadata is damaged: {error}") from None
    raise ModelError(f"the model's metadata has version {version}; upgrade orbitalc to read it")


def _encoded(value: Any, numbers: Mapping[Stage, int]) -> Any:
    if isinstance(value, np.ndarray):
        packed = zlib.compress(value.astype("<i8").tobytes(), 1)
        return [value.shape, base64.b64encode(packed).decode()]
    if isinstance(value, tuple):
        return [numbers[stage] for stage in value]
    return astuple(value)[:3] if isinstance(value, Format | Window) else value


def _restore(record: Mapping[str, Any]) -> Network:
    """Only numbers that fit each other come out, since the file is a stranger's and they go into
    C++. The names never do."""
    stages: list[Stage] = []
    readers: dict[str, Any] = {
        "str": str,
        "int": int,
        "bool": bool,
        "Format": lambda pair: Format(*map(int, pair)),
        "Window": _window,
        "Array": _array,
        "tuple[Stage, ...]": lambda numbers: tuple(stages[number] for number in numbers),
    }
    for parts in record["stages"]:
        kind = _KINDS[parts["kind"]]
        stage = kind(*(readers[str(field.type)](parts[field.name]) for field in fields(kind)))
        arity = {Input: 0, Add: 2}.get(kind, 1)
        placed = len(stage.sources) == arity and (kind is Input) == (not stages)
        sized = placed and min(stage.steps, stage.channels) > 0
        if not (sized and stage.format.bits <= WIDEST_DATA_BITS and stage.is_sound):
            raise ValueError(f"the parts of stage {len(stages)} do not fit each other")
        stages.append(stage)
    shape, axes = (tuple(map(int, record[name])) for name in ("shape", "axes"))
    fits = math.prod(shape) == stages[0].steps * stages[0].channels and min(shape) > 0
    if not fits or sorted(axes) != list(range(len(shape))):
        raise ValueError("its input does not have the size of a trial")
    return Network(shape, axes, tuple(stages), bool(record["feeds_head"]))


def _window(sizes: list[Any]) -> Window:
    taps, stride, dilation = map(int, sizes)
    if min(taps, stride, dilation) < 1:
        raise ValueError("a window is empty")
    return Window(taps, stride, dilation)


def _array(parts: list[Any]) -> Array:
    shape, text = parts
    values = zlib.decompressobj().decompress(base64.b64decode(text), MAX_MODEL_BYTES)
    return np.frombuffer(values, "<i8").reshape(shape)
