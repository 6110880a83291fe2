import numpy as np
import pytest

from orbitalc.passes.fold_affine import fold_affine
from tests.graphs import assert_same_outputs, imported, operators
from tests.support import Net


def folded(net, *outputs):
    graph = fold_affine(imported(net.model(*outputs)))
    assert_same_outputs(graph, net.model(*outputs))
    return operators(graph)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_batch_norm_and_scales_fold_into_the_convolution_before(groups, bias):
    net = Net(4, 3, 20)
    x = net.norm(net.conv("x", 8, 4 // groups, 1, 5, group=groups, bias=bias, pads=[0, 2, 0, 2]), 8)
    net.add("Sub", net.weight(8, 1, 1), net.add("Div", x, 3.0))
    assert folded(net) == ["Conv"]


def test_batch_norm_folds_into_each_branch_of_a_concatenation():
    net = Net(2, 20)
    x = net.add("Concat", net.conv("x", 3, 2, 1), net.conv("x", 2, 2, 3, pads=[1, 1]), axis=1)
    net.norm(net.add("AveragePool", x, kernel_shape=[2]), 5)
    assert folded(net) == ["Conv", "Conv", "Concat", "AveragePool"]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("pads, left", [([0, 0], []), ([1, 1], ["BatchNorm"])])
def test_a_shift_folds_forward_only_without_padding(pads, left, groups):
    net = Net(4, 20)
    net.conv(net.norm(net.add("Relu", "x"), 4), 6, 4 // groups, 3, pads=pads, group=groups)
    assert folded(net) == ["Relu", *left, "Conv"]


def test_batch_norm_folds_through_flatten_into_the_classifier():
    net = Net(4, 5)
    net.dense(net.norm(net.add("Relu", "x"), 4), 20, 3)
    assert folded(net) == ["Relu", "Linear"]


def test_a_layer_that_others_read_is_left_alone():
    net = Net(2, 20)
    x = net.conv("x", 3, 2, 3)
    assert folded(net, net.norm(x, 3), x) == ["Conv", "BatchNorm"]


def test_a_scale_that_varies_in_time_stays():
    net = Net(2, 20)
    net.add("Mul", net.conv("x", 3, 2, 3), net.weight(18))
    assert folded(net) == ["Conv", "Mul"]


def test_a_large_offset_is_removed_before_the_layer():
    net = Net(2, 20)
    net.conv(net.add("Sub", "x", np.float32([[30000], [-20000]])), 3, 2, 3)
    assert folded(net) == ["Sub", "Conv"]
