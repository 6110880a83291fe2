"""The layers that NVIDIA's builder makes of each Jetson candidate. It needs no GPU.

    pip install tensorrt-rtx==1.7.1.116
    ORBITALC_TEST_DATA=FOLDER python -m benchmarks.tensorrt_layers [--zoo] [--prune R]

`tensorrt-rtx` is proprietary, and builds for SM 8.6 rather than for Orin. The listing is text from
its log, so another version may print it otherwise. Noise calibrates the untrained models.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

import orbitalc
from orbitalc.analysis.signals import probe_trials
from orbitalc.pipelines.source import open_source

_TENSOR = r"Dimensions: \[([\d,]*)\].*?Datatype: (\w+)"


@dataclass(frozen=True)
class Layer:
    """`macs` are a convolution's, with the channels that the builder padded it to."""

    name: str
    reads: str
    macs: int
    taps: int

    @property
    def pads(self) -> bool:
        return self.name.startswith("__myl_") and "Conc" in self.name


class Builder:
    def __init__(self) -> None:
        import tensorrt_rtx as trt

        messages: list[str] = []

        class Logger(trt.ILogger):
            def log(self, severity: Any, message: str) -> None:
                messages.append(message)

        self._trt, self._messages, self._logger = trt, messages, Logger()

    def layers(self, model: bytes) -> list[Layer]:
        """For one trial."""
        trt, builder = self._trt, self._trt.Builder(self._logger)
        network, config = builder.create_network(0), builder.create_builder_config()
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse(model):
            raise ValueError(str(parser.get_error(0)))
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM86, 0)
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
        if (source := network.get_input(0)).shape[0] < 0:
            profile = builder.create_optimization_profile()
            profile.set_shape(source.name, *[(1, *tuple(source.shape)[1:])] * 3)
            config.add_optimization_profile(profile)
        self._messages.clear()
        if builder.build_serialized_network(network, config) is None:
            raise ValueError(self._messages[-1])
        listing = next(text for text in self._messages if text.startswith("Layers:"))
        return [_layer(line) for line in listing.splitlines() if line.startswith("Name:")]


def _layer(line: str) -> Layer:
    def first(section: str) -> tuple[list[int], str]:
        found = re.search(rf"{section}: \[ .*?{_TENSOR}", line)
        return ([int(n) for n in found[1].split(",") if n], found[2]) if found else ([], "")

    name = line.removeprefix("Name: ").split(", LayerType")[0]
    if "LayerType: correlation" not in line and "Corr" not in name:
        return Layer(name, first("Inputs")[1], 0, 0)
    weight, output = first("Constants")[0], first("Outputs")[0]
    return Layer(name, first("Inputs")[1], math.prod(output) * math.prod(weight[1:]), weight[-1])


def _row(builder: Builder, title: str, model: onnx.ModelProto) -> str:
    try:
        layers = builder.layers(model.SerializeToString())
    except ValueError as error:
        return f"| {title} | REFUSED: {error} |"
    in_int8 = [str(layer.taps) for layer in layers if layer.macs and layer.reads == "Int8"]
    counts = len(layers), sum(layer.pads for layer in layers), sum(layer.macs for layer in layers)
    return f"| {title} | {' | '.join(f'{n:,}' for n in counts)} | {', '.join(in_int8[:6])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zoo", nargs="*", help="these architectures, or all, and not EEGNet")
    parser.add_argument("--prune", type=float, default=0.0)
    options = parser.parse_args()
    zoo = Path(os.environ.get("ORBITALC_TEST_DATA", ""), "models", "zoo")
    if not zoo.is_dir():
        parser.error("set ORBITALC_TEST_DATA to the folder of real models and data")
    names = ["EEGNet.dynamo"] if options.zoo is None else options.zoo or [""]
    builder = Builder()
    print("| Model | Layers | Padding layers | Padded multiply-adds | Taps in INT8 |")
    for path in sorted(path for name in names for path in zoo.glob(f"{name}*.onnx")):
        trials = probe_trials(open_source(path, None, None).graph, 8)
        if options.zoo is None:
            half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
            print(_row(builder, f"{path.stem}, as exported, in FP16", half))
        with tempfile.TemporaryDirectory() as scratch:
            for target, data in (("jetson-fp16", None), ("jetson-int8", trials)):
                output, share = Path(scratch, target), options.prune
                artifact = orbitalc.compile(
                    path, target=target, data=data, prune=share, output=output
                )
                for name, one in artifact.report["details"]["candidates"].items():
                    title = f"{path.stem}, {target}, {name}"
                    print(_row(builder, title, onnx.load(output / one["file"])), flush=True)


if __name__ == "__main__":
    main()
