"""Files that TensorRT refuses, or that only a newer one takes."""

import numpy as np
import pytest
from onnx import TensorProto

from orbitalc.targets.jetson.lint import JETPACKS, lint
from tests.support import Net

ALL = [jetpack.name for jetpack in JETPACKS]
STEP, ZERO = np.float32(0.1), np.int8(0)


def quantized(x=(STEP, ZERO), axis=0, bias=None, dtype=np.float32, opset=17):
    def pair(value, *grid, **along):
        levels = net.add("QuantizeLinear", value, *grid, **along)
        return net.add("DequantizeLinear", levels, *grid, **along)

    net = Net(4, 1, 20, opset=opset)
    source = net.add("Cast", "x", to=TensorProto.FLOAT16) if dtype == np.float16 else "x"
    grid = np.full(4, 0.01, dtype), np.zeros(4, np.int8)
    weight = pair(net.weight(4, 4, 1, 3).astype(dtype), *grid, axis=axis)
    biases = [] if bias is None else [net.add("DequantizeLinear", bias, STEP)]
    y = net.add("Conv", pair(source, np.asarray(x[0], dtype), *x[1:]), weight, *biases)
    net.add("Cast", y, to=TensorProto.FLOAT)
    return net.model()


def plain(build, opset=17, ir_version=8):
    net = Net(4, 1, 20, opset=opset)
    build(net)
    model = net.model()
    model.ir_version = ir_version
    return model


def mixed_types(net):
    y = net.conv(net.add("Cast", "x", to=TensorProto.FLOAT16), 4, 4, 1, 3)
    net.add("Cast", y, to=TensorProto.FLOAT)


def integer_layer(net):
    levels, weight = net.add("QuantizeLinear", "x", STEP, ZERO), np.ones((4, 4, 1, 3), np.int8)
    y = net.add("QLinearConv", levels, STEP, ZERO, weight, STEP, ZERO, STEP, ZERO)
    net.add("DequantizeLinear", y, STEP, ZERO)


def computed_scale(net):
    grid = net.add("ReduceMax", "x", keepdims=0), ZERO
    net.add("DequantizeLinear", net.add("QuantizeLinear", "x", *grid), *grid)


INVALID = {
    "zero point is 5": quantized((STEP, np.int8(5))),
    "zero point is 128": quantized((STEP, np.uint8(128))),
    "signed 8-bit": quantized((STEP,)),
    "scale must be above zero": quantized((0, ZERO)),
    "bias must stay in float": quantized(bias=np.ones(4, np.int32)),
    "only a weight may have a scale for each": quantized((np.ones(4), np.zeros(4, np.int8))),
    "along axis 1": quantized(axis=1),
    "FP16 scales need": quantized(dtype=np.float16),
    "must be constants": plain(computed_scale),
    "types or shapes do not fit": plain(mixed_types),
    "takes 6 channels, and its input has 4": plain(lambda net: net.conv("x", 4, 6, 1, 3)),
    "opset 29 is newer": plain(lambda net: net.add("Relu", "x"), opset=29, ir_version=14),
    "QLinearConv": plain(integer_layer),
    "padding must be explicit": plain(
        lambda net: net.conv("x", 4, 4, 1, 3, dilations=[1, 2], auto_pad="SAME_UPPER")
    ),
    "pads are computed": plain(lambda net: net.add("Pad", "x", net.add("Abs", [0] * 8))),
    "cannot be dilated": plain(
        lambda net: net.add("MaxPool", "x", kernel_shape=[1, 2], dilations=[1, 2])
    ),
}


@pytest.mark.parametrize("fault", INVALID)
def test_every_jetpack_rejects(fault):
    found = lint(INVALID[fault])
    assert [name for name in ALL if any(fault in text for text in found[name])] == ALL


@pytest.mark.parametrize(
    ("model", "accepted"),
    [
        (quantized(), ALL),
        (quantized(dtype=np.float16, opset=19), ALL[2:]),
        (plain(lambda net: net.add("LayerNormalization", "x", net.weight(20))), ALL[1:]),
        (plain(lambda net: net.add("Relu", "x"), opset=23), ALL[4:]),
    ],
    ids=["valid", "FP16 scales", "LayerNormalization", "opset 23"],
)
def test_some_rules_depend_on_the_jetpack(model, accepted):
    assert [name for name, faults in lint(model).items() if not faults] == accepted
