"""Small models that between them take most paths through the importer."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.decoders import eegnet
from tests.support import Net


def layout():
    net = Net(2, 12, batch=2)
    x = net.add("Pad", "x", [0, 0, 2, 0, 0, 2], mode="reflect")
    x = net.add("Slice", net.add("Tile", x, [1, 2, 1]), [1], [15], [2], [2])
    x = net.add("Resize", x, "", np.float32([1, 1, 2]), mode="linear")
    x = net.add("Concat", *net.add("Split", x, [1, 3], axis=1, outputs=2)[::-1], axis=1)
    x = net.add("Transpose", net.add("Gather", x, [0, 3, 5], axis=2), perm=[0, 2, 1])
    x = net.add("Expand", net.add("Unsqueeze", x, [1]), [1, 2, 1, 1])
    x = net.add("MaxPool", x, kernel_shape=[2, 2], pads=[0, 1, 0, 1], dilations=[1, 1])
    net.add("Reshape", x, [2, -1])
    return net.model()


def attention():
    net = Net(4, 6, opset=20)
    x = net.add("LayerNormalization", "x", net.weight(6), net.weight(6), axis=-1, epsilon=1e-5)
    scores = net.add("Einsum", x, net.add("MatMul", x, net.weight(6, 6)), equation="bic,bjc->bij")
    x = net.add("MatMul", net.add("Softmax", net.add("Where", np.eye(4) > 0, -9.0, scores)), x)
    x = net.add("Clip", net.add("Pow", net.add("Gelu", x, approximate="tanh"), 2.0), 0.0, 2.0)
    x = net.add("QuantizeLinear", net.add("Elu", x, alpha=0.5), 0.1, np.int8(0))
    net.add("ReduceMean", net.add("DequantizeLinear", x, 0.1, np.int8(0)), [1], keepdims=0)
    return net.model()


def folded():
    net = Net(2, 8)
    ramp = net.add("Cast", net.add("Range", 0, 8, 1), to=TensorProto.FLOAT)
    one = numpy_helper.from_array(np.float32([1]))
    table = net.add("Mul", net.add("Sin", ramp), net.add("ConstantOfShape", [2, 1], value=one))
    table = net.add(
        "Pad", net.add("Tile", net.add("Slice", table, [0], [3], [1]), [1, 2]), [0, 1] * 2
    )
    result = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    branches = {
        name: helper.make_graph([helper.make_node(kind, ["x"], ["y"])], name, [], result)
        for name, kind in (("then_branch", "Relu"), ("else_branch", "Neg"))
    }
    x = net.add("If", net.add("Equal", net.add("Gather", net.add("Shape", "x"), 1), 2), **branches)
    net.add("Square", net.add("Add", x, table), domain="local")
    model = net.model()
    body = [helper.make_node("Mul", ["a", "a"], ["b"])]
    model.functions.append(
        helper.make_function("local", "Square", "a", "b", body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    return model


def spectral():
    net = Net(16, 1, opset=20)
    x = net.add("DFT", net.add("Mul", net.add("DFT", "x", 16), net.weight(16, 1)), inverse=1)
    x = net.add("STFT", net.add("Slice", x, [0], [1], [2]), 4, net.weight(8), 8, onesided=1)
    net.add("ReduceSumSquare", x, [3])
    return net.model()


def decoder():
    return eegnet(electrodes=2, samples=40, temporal=2, pointwise=2, taps=4).model()


MODELS = [decoder, layout, attention, folded, spectral]
