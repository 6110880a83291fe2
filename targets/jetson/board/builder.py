"""Builds an engine whose layers have the file's precisions, on TensorRT 8.5 to 11."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from orbitalc.targets.jetson.board.bundle import Bundle
from orbitalc.targets.jetson.board.errors import BoardError

# An engine for a free batch axis is tuned for one trial, and takes up to this many in one call.
LARGEST_BATCH = 32


def parse(trt: Any, logger: Any, bundle: Bundle, strongly_typed: bool) -> tuple[Any, Any, Any]:
    """The builder, the network, and the parser, which owns the weights and must be kept."""
    builder = trt.Builder(logger)
    kind = "STRONGLY_TYPED" if strongly_typed else "EXPLICIT_BATCH"
    network = builder.create_network(1 << int(getattr(trt.NetworkDefinitionCreationFlag, kind)))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(bundle.model):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BoardError(f"TensorRT {trt.__version__} cannot parse {bundle.file}: {errors}")
    return builder, network, parser


def float32_layers(trt: Any, network: Any, bundle: Bundle) -> Iterator[Any]:
    """The layers that come from the model's FP32 nodes. Those in INT8 are FP32 only in name.

    The parser may make several layers of one node. The last one's output takes the name of the
    node's, so walking backwards meets that name before the others.
    """
    is_narrow = {**bundle.is_half, **dict.fromkeys(bundle.int8_tensors, True)}
    narrow = False
    for index in reversed(range(network.num_layers)):
        layer = network.get_layer(index)
        output = layer.get_output(0)
        narrow = is_narrow.get(output.name, narrow)
        # Layers that compute shapes refuse a float precision.
        if not narrow and output.dtype in (trt.float32, trt.float16) and not output.is_shape_tensor:
            yield layer


def build(trt: Any, logger: Any, bundle: Bundle, strongly_typed: bool) -> bytes:
    """A serialized engine."""
    builder, network, _parser = parse(trt, logger, bundle, strongly_typed)
    config = builder.create_builder_config()
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # or layers have no types
    # TF32 has FP16's mantissa, and some nodes are in FP32 because that is too short.
    config.clear_flag(trt.BuilderFlag.TF32)
    if not strongly_typed:
        # The FP16 flag alone would let TensorRT choose FP16 for any layer.
        config.set_flag(trt.BuilderFlag.FP16)
        config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
        if bundle.int8_tensors:
            config.set_flag(trt.BuilderFlag.INT8)
        for layer in float32_layers(trt, network, bundle):
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)
    batch, *trial = network.get_input(0).shape
    if batch < 0:
        profile = builder.create_optimization_profile()
        profile.set_shape(bundle.input_name, (1, *trial), (1, *trial), (LARGEST_BATCH, *trial))
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BoardError(f"TensorRT {trt.__version__} could not build {bundle.file}; see its log")
    return bytes(plan)
