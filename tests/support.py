"""Model lists, an ONNX builder and an oracle that share no code with the product."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

EEGNETS = [
    *(f"zoo/EEGNet.{form}.onnx" for form in ("batchnorm", "dynamo", "script")),
    "zoo/ShallowConvNet.batchnorm.onnx",
    "zoo/ShallowFBCSPNet.dynamo.onnx",
    *(f"public/eegnet_2a_8ch_{form}.onnx" for form in ("concatpad", "convhead", "pad")),
    "public/eegnet_physionet_extdata/eegnet_model.onnx",
    "public/eegnet_physionet_nhwc.onnx",
    "public/eegnet_physionet_relu_maxpool_nhwc.onnx",
]
FFT_MODELS = [f"zoo/{name}.dynamo.onnx" for name in ("FBCNet", "FBMSNet", "IFNet")]
_BOTH_EXPORTERS = ("ATCNet", "AttentionBaseNet", "EEGTCNet", "MSVTNet", "SCCNet")
_DYNAMO_ONLY = ("Deep4Net", "EEGConformer", "EEGNeX", "EEGSimpleConv", "TIDNet", "TSception")
ZOO = [
    *EEGNETS,
    *FFT_MODELS,
    *(f"zoo/{name}.{form}.onnx" for name in _BOTH_EXPORTERS for form in ("dynamo", "script")),
    *(f"zoo/{name}.dynamo.onnx" for name in _DYNAMO_ONLY),
    "public/ecg_arrhythmia.onnx",
    "public/ecg_openvino_cls.onnx",
]


class Net:
    """Builds an ONNX model node by node. Arrays and lists among the inputs become initializers."""

    def __init__(self, *shape, batch="n", opset=17, seed=0):
        self.shape, self.batch, self.opset = shape, batch, opset
        self.random = np.random.default_rng(seed)
        self.nodes, self.initializers, self.input = [], [], "x"

    def weight(self, *shape):
        fan_in = np.prod(shape[1:]) if len(shape) > 1 else 4
        return (self.random.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)

    def add(self, op_type, *inputs, name=None, outputs=1, **attributes):
        name = name or f"{op_type.lower()}{len(self.nodes)}"
        results = [name] if outputs == 1 else [f"{name}.{index}" for index in range(outputs)]
        operands = [self._operand(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, operands, results, name, **attributes))
        return name if outputs == 1 else results

    def _operand(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def conv(self, x, *weight_shape, bias=True, **attributes):
        biases = [self.weight(weight_shape[0])] if bias else []
        return self.add("Conv", x, self.weight(*weight_shape), *biases, **attributes)

    def norm(self, x, channels):
        variance = self.random.uniform(0.5, 2, channels).astype(np.float32)
        constants = self.weight(channels) * 2, self.weight(channels), self.weight(channels)
        return self.add("BatchNormalization", x, *constants, variance)

    def dense(self, x, inputs, outputs, **attributes):
        constants = self.weight(outputs, inputs), self.weight(outputs)
        return self.add("Gemm", self.add("Flatten", x), *constants, transB=1, **attributes)

    def model(self, *outputs):
        declare = helper.make_tensor_value_info
        graph = helper.make_graph(
            self.nodes,
            "test",
            [declare(self.input, TensorProto.FLOAT, [self.batch, *self.shape])],
            [declare(name, TensorProto.FLOAT, None) for name in outputs or self.nodes[-1].output],
            self.initializers,
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def save(self, path, *outputs):
        onnx.save(self.model(*outputs), path)
        return path


def signed_trials(shape, count=3, seed=7):
    return np.random.default_rng(seed).standard_normal((count, *shape)).astype(np.float32)


def onnx_runtime(model, trials):
    """Every output of a file or a ModelProto, one trial at a time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    results = [session.run(None, {session.get_inputs()[0].name: x[None]}) for x in trials]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def assert_close(actual, expected, tolerance=1e-4):
    """Within `tolerance` of the largest expected value."""
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())
