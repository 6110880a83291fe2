"""Teaches hls4ml the layers of `nnet_eeg.h`, through its extension interface."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from hls4ml.backends import get_backend
from hls4ml.backends.template import FunctionCallTemplate, LayerConfigTemplate
from hls4ml.model.layers import Layer, register_layer

HEADER = Path(__file__).with_name("templates") / "nnet_eeg.h"


class EegLayer(Layer):
    """Its attributes name a `function`, with its `constants`, `arrays` and `result_shape`."""

    def initialize(self) -> None:
        self.add_output_variable(self.attributes["result_shape"])
        for name, (values, precision) in self.attributes["arrays"].items():
            kept = self.model.config.backend.convert_precision_string(precision)
            self.add_weights_variable(name, precision=kept, data=values)


class _Config(LayerConfigTemplate):
    def __init__(self) -> None:
        super().__init__(EegLayer)

    def format(self, node: Any) -> str:
        lines = [f"typedef {array.type.name} {name}_t;" for name, array in node.weights.items()]
        constants = node.attributes["constants"].items()
        lines += [f"static const int {name} = {int(value)};" for name, value in constants]
        return f"struct config{node.index} {{\n" + "".join(f"    {x}\n" for x in lines) + "};\n"


class _Call(FunctionCallTemplate):
    def __init__(self) -> None:
        super().__init__(EegLayer, include_header=[f"nnet_utils/{HEADER.name}"])

    def format(self, node: Any) -> str:
        streams = node.get_input_variable(), node.get_output_variable()
        types = ", ".join([*(stream.type.name for stream in streams), f"config{node.index}"])
        arguments = ", ".join(each.name for each in (*streams, *node.get_weights()))
        return f"nnet::{node.attributes['function']}<{types}>({arguments});"


@cache
def register() -> None:
    backend = get_backend("Vitis")
    register_layer(EegLayer.__name__, EegLayer)
    backend.register_template(_Config)
    backend.register_template(_Call)
    backend.register_source(HEADER)
