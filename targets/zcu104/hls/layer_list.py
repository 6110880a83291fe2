"""Describes a circuit to hls4ml, in the list of layers that its own front ends produce."""

from __future__ import annotations

from typing import Any

import numpy as np

from orbitalc.graph import Array
from orbitalc.targets.zcu104.hls.circuit import Circuit
from orbitalc.targets.zcu104.hls.engines import CurveEngine, Engine, RingEngine, StockEngine
from orbitalc.targets.zcu104.hls.formats import Format
from orbitalc.targets.zcu104.hls.stages import Add, Input, MaxPool, Pad, Relu, Stage
from orbitalc.targets.zcu104.hls.tables import BLEND_BITS, KNOT_BITS
from orbitalc.targets.zcu104.hls.timeline import fifo_depth

Attributes = dict[str, Any]
_LAST = {"data_format": "channels_last"}
_UNPADDED = {"pad_left": 0, "pad_right": 0, **_LAST}


class LayerList:
    """Layers are named by their numbers, so that no text of the user's reaches the C++."""

    def __init__(self, circuit: Circuit) -> None:
        self.layers: list[Attributes] = []
        self.settings: dict[str, Attributes] = {}
        # Of the FIFOs into each layer.
        self.depths: dict[str, int] = {}
        self._streams: dict[Stage, str] = {}
        flags = []
        for number, engine in enumerate(circuit.engines):
            stage = engine.stage
            name = self._streams[stage] = f"{type(stage).__name__.lower()}{number}"
            self._add_stage(name, engine)
            if stage in circuit.network.watched:
                flags.append(self._watch(stage))
        self.outputs = [self._streams[circuit.network.output], *flags]

    def _add(self, name: str, inputs: list[str], attributes: Attributes, **settings: Any) -> None:
        self.layers.append({"name": name, "inputs": inputs, **attributes})
        self.settings[name] = settings

    def _add_stage(self, name: str, engine: Engine) -> None:
        stage = engine.stage
        inputs = [self._streams[source] for source in stage.sources]
        types, self.depths[name] = {"result": _data_type(stage)}, fifo_depth(stage)
        if isinstance(engine, StockEngine):
            types |= dict.fromkeys(("accum", "bias"), str(stage.exact_format))
            types["weight"] = str(engine.stage.weight_format)
        elif isinstance(stage, MaxPool):
            types["accum"] = types["result"]
        # hls4ml's Dense takes and gives a vector, which its Merge will not add to a single step.
        is_dense = isinstance(engine, StockEngine) and engine.is_dense
        if is_dense or (isinstance(stage, Add) and stage.steps == 1):
            inputs = [self._flat(f"{name}_flat{at}", x) for at, x in enumerate(stage.sources)]
        self._add(name, inputs, _attributes(engine), Precision=types, ReuseFactor=engine.reuse)

    def _flat(self, name: str, stage: Stage) -> str:
        attributes = {"class_name": "Reshape", "target_shape": [stage.steps * stage.channels]}
        self._add(name, [self._streams[stage]], attributes, Precision=_data_type(stage))
        return name

    def _watch(self, stage: Stage) -> str:
        """hls4ml copies the stream for it. Returns the name of the flag."""
        name = f"{self._streams[stage]}_watch"
        attributes = _extension("watch", [1], {}, n_in=stage.steps)
        self._add(name, [self._streams[stage]], attributes, Precision={"result": "uint<1>"})
        return name


def _data_type(stage: Stage) -> str:
    bits, fraction = stage.format.bits, stage.format.fraction
    return f"fixed<{bits},{bits - fraction},RND,SAT>"


def _attributes(engine: Engine) -> Attributes:
    stage = engine.stage
    if isinstance(engine, StockEngine):
        return _stock_mix(engine)
    if isinstance(engine, RingEngine):
        return _ring_conv(engine)
    if isinstance(engine, CurveEngine):
        return _curve(engine)
    if isinstance(stage, Input):
        return {"class_name": "InputLayer", "input_shape": [stage.steps, stage.channels]}
    if isinstance(stage, Add):
        return {"class_name": "Merge", "op": "add"}
    if isinstance(stage, Relu):
        return {"class_name": "Activation", "activation": "relu"}
    if isinstance(stage, Pad):
        kind, word = ("Cropping1D", "crop") if stage.crops else ("ZeroPadding1D", "pad")
        ends = {f"{word}_left": abs(stage.ahead), f"{word}_right": abs(stage.behind)}
        sizes = {"in_width": stage.source.steps, "out_width": stage.steps, "n_chan": stage.channels}
        return {"class_name": kind, **sizes, **ends, **_LAST}
    assert isinstance(stage, MaxPool)
    sizes = {"n_in": stage.source.steps, "n_out": stage.steps, "n_filt": stage.channels}
    window = {"pool_width": stage.window.taps, "stride_width": stage.window.stride}
    return {"class_name": "MaxPooling1D", **sizes, **window, **_UNPADDED}


def _stock_mix(engine: StockEngine) -> Attributes:
    stage = engine.stage
    weights = stage.weights[:, 0] * stage.weight_format.unit
    shared = {"bias_data": stage.biases * stage.exact_format.unit, "use_bias": True}
    if engine.is_dense:
        matrix = weights.reshape(-1, stage.channels)
        sizes = {"n_in": len(matrix), "n_out": stage.channels}
        return {"class_name": "Dense", "weight_data": matrix, **sizes, **shared}
    return {
        "class_name": "Conv1D",
        "weight_data": weights,
        "in_width": stage.source.steps,
        "out_width": stage.steps,
        "n_chan": stage.source.channels,
        "n_filt": stage.channels,
        "filt_width": stage.window.taps,
        "stride_width": stage.window.stride,
        **shared,
        **_UNPADDED,
    }


def _ring_conv(engine: RingEngine) -> Attributes:
    stage, rings, taps = engine.stage, engine.segments, engine.segment_taps
    _, groups, depth, made = stage.weights.shape
    by_age = np.zeros((rings * taps, groups * depth, made), np.int64)
    by_age[: stage.window.taps] = stage.weights[::-1].reshape(-1, groups * depth, made)
    words = by_age.reshape(rings, taps, groups * depth, -1, engine.lanes).transpose(3, 1, 4, 0, 2)
    arrays = {"weight": (words, stage.weight_format), "bias": (stage.biases, stage.exact_format)}
    return _extension(
        "ring_conv",
        [stage.steps, stage.channels],
        arrays,
        **_sliding(engine),
        groups=groups,
        dilation=stage.window.dilation,
        segments=rings,
        segment_taps=taps,
        sum_bits=stage.exact_format.bits,
        n_weights=words.size,
    )


def _curve(engine: CurveEngine) -> Attributes:
    stage = engine.stage
    return _extension(
        "curve",
        [stage.steps, stage.channels],
        {"table": (stage.table, stage.table_format)},
        **_sliding(engine),
        squares=stage.squares,
        open_windows=engine.open_windows,
        total_bits=stage.total_format.bits,
        knot_bits=KNOT_BITS,
        blend_bits=BLEND_BITS,
        n_knots=stage.table.shape[1],
        n_table=stage.table.size,
    )


def _sliding(engine: RingEngine | CurveEngine) -> dict[str, int]:
    stage = engine.stage
    return {
        "n_in": stage.source.steps,
        "span": stage.window.span,
        "stride": stage.window.stride,
        "lanes": engine.lanes,
        "shift": stage.exact_fraction - stage.format.fraction,
    }


def _extension(
    function: str, shape: list[int], arrays: dict[str, tuple[Array, Format]], **constants: int
) -> Attributes:
    """Its arrays go as whole numbers, since the C++ uses only their bits."""
    return {
        "class_name": "EegLayer",
        "function": function,
        "constants": constants,
        "arrays": {name: (x.ravel(), f"int<{kept.bits}>") for name, (x, kept) in arrays.items()},
        "result_shape": shape,
    }
