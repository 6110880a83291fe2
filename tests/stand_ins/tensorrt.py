"""Stands in for TensorRT: each version's own names and refusals, with NumPy's FP16 arithmetic.

STAND_IN_TENSORRT is the version. STAND_IN_FAULT may be `parse`, `build`, `precision`, or `int8`,
which refuses grouped INT8 layers. STAND_IN_SLOW is `int8` or `float`: such engines take longer.
"""

import ctypes
import enum
import json
import os
import time
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

__version__ = os.environ["STAND_IN_TENSORRT"]
_MAJOR, _FAULT = int(__version__.split(".")[0]), os.environ.get("STAND_IN_FAULT")
_STAMP = f"{__version__} on SM {os.environ['STAND_IN_SM']}\n".encode()
_CUDA, _KERNEL = ctypes.CDLL("libcudart.so"), ctypes.CFUNCTYPE(None)
_PAIR = ("QuantizeLinear", "DequantizeLinear")

float32, float16, int32 = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64
NetworkDefinitionCreationFlag = enum.IntEnum(
    "NetworkDefinitionCreationFlag",
    {8: ["EXPLICIT_BATCH"], 10: ["EXPLICIT_BATCH", "STRONGLY_TYPED"], 11: ["STRONGLY_TYPED"]}[
        _MAJOR
    ],
    start=0,
)
BuilderFlag = enum.Enum(
    "BuilderFlag", ["TF32", *(["FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS"] * (_MAJOR < 11))]
)
ProfilingVerbosity = enum.Enum("ProfilingVerbosity", ["LAYER_NAMES_ONLY", "DETAILED"])
LayerInformationFormat = enum.Enum("LayerInformationFormat", ["ONELINE", "JSON"])


class IProfiler:
    pass


def _in_int8(model):
    """The pairs, and the nodes that read one."""
    pairs = {node.output[0] for node in model.graph.node if node.op_type in _PAIR}
    return [node for node in model.graph.node if pairs & {*node.input, *node.output}]


class Logger:
    WARNING = 2

    def __init__(self, severity):
        pass


def _shape(value):
    return tuple(dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim)


class _Layer:
    def __init__(self, name, dtype):
        self.output = SimpleNamespace(name=name, dtype=dtype, is_shape_tensor=dtype == int32)
        self.precision = self.output_type = None

    def get_output(self, index):
        return [self.output][index]

    def set_output_type(self, index, dtype):
        self.output_type = [dtype][index]


class _Network:
    def __init__(self, flags):
        assert flags == 1 or _MAJOR > 8, "the parser needs an explicit batch"
        self.is_strongly_typed = _MAJOR > 10 or bool(flags & 2)
        self.model, self.layers_of = None, {}

    @property
    def layers(self):
        return [layer for layers in self.layers_of.values() for layer in layers]

    @property
    def num_layers(self):
        return len(self.layers)

    def get_layer(self, index):
        return self.layers[index]

    def get_input(self, index):
        return SimpleNamespace(shape=_shape(self.model.graph.input[index]))


class OnnxParser:
    def __init__(self, network, logger):
        self.network, self.errors = network, []

    @property
    def num_errors(self):
        return len(self.errors)

    def get_error(self, index):
        return self.errors[index]

    def parse(self, content):
        model = self.network.model = onnx.load_from_string(content)
        constants = {tensor.name: tensor.data_type for tensor in model.graph.initializer}
        for node in model.graph.node:
            too_new = node.op_type in ("LayerNormalization", "Shape") and __version__ < "8.6"
            if _FAULT == "parse" or (too_new and _MAJOR == 8):
                self.errors.append(f"cannot import {node.op_type}")
            # Helper layers have no name from the file, and weak typing reports no FP16.
            kinds = [
                int32 if constants[x] == int32 else float32 for x in node.input if x in constants
            ]
            helpers = [_Layer("(Unnamed Layer)_output", kind) for kind in kinds]
            self.network.layers_of[node.output[0]] = [*helpers, _Layer(node.output[0], float32)]
        return not self.errors


class _Profile:
    def set_shape(self, name, smallest, best, largest):
        assert smallest[0] <= best[0] <= largest[0]
        self.name, self.largest = name, largest[0]


class _Config:
    def __init__(self):
        self.flags, self.profiles = {BuilderFlag.TF32}, []
        self.set_flag, self.clear_flag = self.flags.add, self.flags.discard
        self.add_optimization_profile = self.profiles.append


class Builder:
    create_network, create_builder_config = _Network, _Config
    create_optimization_profile = _Profile

    def __init__(self, logger):
        pass

    def build_serialized_network(self, network, config):
        model, flags = network.model, {flag.name for flag in config.flags}
        source, pinned = model.graph.input[0], [x for x in network.layers if x.precision]
        assert "TF32" not in flags, "TF32 would round the FP32 layers"
        assert "FP16" in flags or network.is_strongly_typed, "no layer would run in FP16"
        assert not (network.is_strongly_typed and (flags or pinned)), "types come from the file"
        assert all(layer.output.dtype != int32 for layer in pinned), "a shape layer is not float"
        assert [profile.name for profile in config.profiles] == [source.name] * (
            _shape(source)[0] < 0
        )
        int8 = _in_int8(model)
        assert config.profiling_verbosity == ProfilingVerbosity.DETAILED, "layers would be names"
        assert ("INT8" in flags) == bool(int8) or network.is_strongly_typed, "Q/DQ needs the flag"
        assert not any(x.precision for n in int8 for x in network.layers_of[n.output[0]])
        grouped = any(a.name == "group" and a.i > 1 for node in int8 for a in node.attribute)
        if _FAULT == "build" or (_FAULT == "int8" and grouped):
            return None
        if not network.is_strongly_typed:
            obeyed = "OBEY_PRECISION_CONSTRAINTS" in flags and _FAULT != "precision"
            _run_free_nodes_in_fp16(model, network.layers_of if obeyed else {})
        model.model_version = config.profiles[0].largest if config.profiles else 0
        return memoryview(_STAMP + model.SerializeToString())


def _run_free_nodes_in_fp16(model, layers_of):
    """Weak typing at its worst: whatever is not wholly pinned to FP32 is rounded to FP16."""
    body = model.graph
    for tensor in body.initializer:
        if tensor.data_type == float16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    nodes, exact = [], {port.name for port in body.output}
    exact |= {node.output[0] for node in body.node if node.op_type in _PAIR}
    for node in body.node:
        name = node.output[0]
        nodes.append(node)
        layers = [layer for layer in layers_of.get(name, []) if layer.output.dtype != int32]
        is_pinned = layers and all(x.precision == x.output_type == float32 for x in layers)
        if not is_pinned and name not in exact:
            node.output[0] = f"{name}/exact"
            nodes.append(helper.make_node("Cast", node.output, [f"{name}/half"], to=float16))
            nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=float32))
    body.CopyFrom(helper.make_graph(nodes, body.name, body.input, body.output, body.initializer))


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, plan):
        return (
            _Engine(onnx.load_from_string(plan[len(_STAMP) :])) if plan.startswith(_STAMP) else None
        )


class _Engine:
    def __init__(self, model):
        self.model = model
        model.opset_import[0].version = 19 if _in_int8(model) else 17  # its oldest Q/DQ
        self.evaluator = ReferenceEvaluator(model)
        kind = "int8" if _in_int8(model) else "float"
        self.delay = 0.02 * (os.environ.get("STAND_IN_SLOW") == kind)
        kinds = {"Cast": "Reformat", "QuantizeLinear": "Reformat", "Conv": "CaskConvolution"}
        self.layers = {n.name: kinds[n.op_type] for n in model.graph.node if n.op_type in kinds}
        self.ports = {port.name: port for port in (*model.graph.input, *model.graph.output)}

    def get_tensor_shape(self, name):
        return _shape(self.ports[name])

    def get_tensor_dtype(self, name):
        return self.ports[name].type.tensor_type.elem_type

    def create_engine_inspector(self):
        layers = [{"Name": name, "LayerType": kind} for name, kind in self.layers.items()]
        listings = {LayerInformationFormat.JSON: json.dumps({"Layers": layers})}
        return SimpleNamespace(get_engine_information=listings.__getitem__)

    def create_execution_context(self):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self.engine, self.addresses = engine, {}
        self.input, *self.outputs = engine.ports
        self.shape = engine.get_tensor_shape(self.input)
        self.kernel = self.profiler = None

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return name in self.engine.ports

    def set_input_shape(self, name, shape):
        fits = name == self.input and shape[1:] == self.shape[1:]
        self.shape, self.kernel = shape, None
        return fits and 1 <= shape[0] <= self.engine.model.model_version

    def execute_async_v3(self, stream_handle):
        if not stream_handle or self.shape[0] < 0 or len(self.addresses) < len(self.engine.ports):
            return False
        stream, shape = ctypes.c_void_p(stream_handle), self.shape
        if self.kernel is None and _CUDA.standInIsCapturing(stream):
            return False  # the first run of a shape allocates
        self.kernel = self.kernel or _KERNEL(lambda: self._compute(shape))
        for name in self.engine.layers if self.profiler else ():
            self.profiler.report_layer_time(name, 0.01)
        return not _CUDA.standInLaunch(stream, self.kernel)

    def _compute(self, shape):
        trials = self._on_device(self.input, shape)
        with np.errstate(all="ignore"):
            results = self.engine.evaluator.run(None, {self.input: trials})
        for name, result in zip(self.outputs, results, strict=True):
            self._on_device(name, result.shape)[:] = result
        time.sleep(0 if self.profiler else self.engine.delay)

    def _on_device(self, name, shape):
        dtype = helper.tensor_dtype_to_np_dtype(self.engine.get_tensor_dtype(name))
        memory = ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)
        return np.frombuffer(memory.from_address(self.addresses[name]), dtype).reshape(shape)
