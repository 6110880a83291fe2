import math

import numpy as np
import pytest

from orbitalc.ops import Conv, Rearrange, Window
from tests.graphs import assert_same_outputs, imported, operators
from tests.support import Net


def checked(net):
    graph = imported(net.model())
    assert_same_outputs(graph, net.model())
    return graph


def convolutions(graph):
    return [node.op for node in graph.nodes if isinstance(node.op, Conv)]


def zeros(length):
    return np.zeros((1, 1, 3, length), np.float32)


PADDINGS = {
    "attribute": lambda net: net.conv("x", 2, 1, 1, 8, pads=[0, 3, 0, 4]),
    "auto_pad": lambda net: net.conv("x", 2, 1, 1, 8, auto_pad="SAME_UPPER"),
    "Pad": lambda net: net.conv(net.add("Pad", "x", [0, 0, 0, 3, 0, 0, 0, 4]), 2, 1, 1, 8),
    "Concat": lambda net: net.conv(net.add("Concat", zeros(3), "x", zeros(4), axis=3), 2, 1, 1, 8),
    "crop": lambda net: net.add(
        "Slice", net.conv("x", 2, 1, 1, 8, pads=[0, 4, 0, 4]), [1], [99], [3]
    ),
}


@pytest.mark.parametrize("spelling", PADDINGS)
def test_every_spelling_of_padding_becomes_the_attribute(spelling):
    net = Net(1, 3, 40, batch=1)
    PADDINGS[spelling](net)
    graph = checked(net)
    assert [node.op for node in graph.nodes] == [Conv(time=Window(8, ahead=3, behind=4))]


def test_padding_before_a_max_pool_stays():
    net = Net(1, 3, 40)
    padded = net.add("Pad", net.add("Neg", net.add("Abs", "x")), [0, 0, 0, 1, 0, 0, 0, 1])
    net.add("MaxPool", padded, kernel_shape=[1, 3])
    assert "Pad" in operators(checked(net))


@pytest.mark.parametrize("electrodes, samples", [(4, 60), (64, 48)])
def test_time_moves_to_the_last_axis(electrodes, samples):
    net = Net(1, electrodes, samples)
    x = net.conv(net.add("Transpose", "x", perm=[0, 1, 3, 2]), 3, 1, 9, 1)
    x = net.add("Elu", net.conv(net.norm(x, 3), 5, 3, 1, electrodes))
    net.add("Flatten", net.add("AveragePool", x, kernel_shape=[4, 1], strides=[4, 1]))
    graph = checked(net)
    assert convolutions(graph) == [Conv(time=Window(9)), Conv(rows=Window(electrodes))]
    assert not any(isinstance(node.op, Rearrange) for node in graph.nodes)


def test_transposes_around_each_nhwc_layer_cancel():
    net, x = Net(4, 60, 1), "x"
    for channels in (1, 3):
        x = net.conv(net.add("Transpose", x, perm=[0, 3, 1, 2]), 3, channels, 1, 5, bias=False)
        x = net.add(
            "Relu", net.add("Add", net.add("Transpose", x, perm=[0, 2, 3, 1]), net.weight(3))
        )
    titles = [node.op.title for node in checked(net).nodes]
    assert titles == ["Rearrange", "Conv", "Relu", "Conv", "Relu", "Rearrange"]


def test_conv1d_layers_meet_with_nothing_between():
    net = Net(3, 50)
    net.conv(net.add("Pad", net.add("Elu", net.conv("x", 4, 3, 5)), [0, 0, 2, 0, 0, 0]), 2, 4, 3)
    titles = [node.op.title for node in checked(net).nodes]
    assert titles == ["Rearrange", "Conv", "Elu", "Conv", "Rearrange"]


def test_a_convolution_over_everything_is_a_classifier():
    net = Net(3, 2, 10)
    net.conv("x", 4, 3, 2, 10)
    assert operators(checked(net)) == ["Linear"]


def test_filters_summed_as_rows_stay_filters():
    net = Net(1, 4, 30)
    net.conv(net.add("Transpose", net.conv("x", 5, 1, 4, 1), perm=[0, 2, 1, 3]), 3, 1, 5, 7)
    assert [node.op.title for node in checked(net).nodes] == ["Conv", "Conv"]


@pytest.mark.parametrize(
    "half, expected", [(0.5, ["Gelu"]), (0.4, ["Div", "Erf", "Add", "Mul", "Mul"])]
)
def test_only_the_erf_spelling_of_gelu_becomes_gelu(half, expected):
    net = Net(12)
    gate = net.add("Add", net.add("Erf", net.add("Div", "x", math.sqrt(2))), 1.0)
    net.add("Mul", net.add("Mul", "x", gate), half)
    assert operators(checked(net)) == expected
