import pytest

from orbitalc.analysis.cost import cost_of
from orbitalc.passes.reorder_convolutions import reorder_convolutions
from tests.graphs import assert_same_outputs, imported, operators
from tests.support import Net


def reordered(net):
    """The new graph, and by what factor it cuts multiply-adds."""
    source = imported(net.model())
    graph = reorder_convolutions(source)
    assert_same_outputs(graph, net.model())
    return graph, cost_of(source).macs / cost_of(graph).macs


def kernels(graph):
    return [node.inputs[1].shape for node in graph.nodes if node.op.title == "Conv"]


@pytest.mark.parametrize("stride, dilation", [(1, 1), (2, 1), (1, 3)])
@pytest.mark.parametrize("pads", [(0, 0), (15, 16), (31, 0)])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_the_spatial_filter_moves_first(depth, pads, stride, dilation):
    net = Net(1, 16, 200)
    window = {"pads": [0, pads[0], 0, pads[1]], "strides": [1, stride], "dilations": [1, dilation]}
    net.conv(net.conv("x", 4, 1, 1, 32, **window), 4 * depth, 1, 16, 1, group=4)
    graph, saving = reordered(net)
    assert kernels(graph) == [(4 * depth, 1, 16, 1), (4 * depth, 1, 1, 32)]
    assert saving > 2


def test_a_dense_pair_merges():
    net = Net(1, 8, 300)
    net.conv(net.conv("x", 20, 1, 1, 13), 20, 20, 8, 1)
    graph, saving = reordered(net)
    assert kernels(graph) == [(20, 1, 8, 13)]
    assert saving > 2


@pytest.mark.parametrize("length", [400, 40], ids=["long", "edges overlap"])
@pytest.mark.parametrize("dilation", [1, 2])
def test_three_padded_layers_stay_exact_at_the_edges(length, dilation):
    net = Net(1, 12, length)
    x = net.conv("x", 8, 1, 1, 16, pads=[0, 7, 0, 8])
    x = net.conv(x, 8, 8, 1, 24, pads=[0, 23, 0, 11 * dilation], dilations=[1, dilation])
    net.conv(x, 16, 1, 12, 1, group=8)
    graph, saving = reordered(net)
    assert operators(graph).count("MatMul") == 2
    assert saving > 8


def test_a_bias_before_padding_is_not_spread_over_the_edges():
    net = Net(1, 3, 300)
    net.conv(net.conv("x", 24, 1, 3, 1), 4, 24, 1, 9, pads=[0, 4, 0, 4])
    graph, _ = reordered(net)
    assert operators(graph) == ["Conv", "Add"]


@pytest.mark.parametrize("join, filters", [("Concat", 8), ("Add", 4)])
def test_the_spatial_filter_moves_into_branches(join, filters):
    net = Net(1, 16, 200)
    branches = [net.conv("x", 4, 1, 1, taps, auto_pad="SAME_UPPER") for taps in (32, 63)]
    x = net.add(join, *branches, **({"axis": 1} if join == "Concat" else {}))
    net.conv(x, 2 * filters, 1, 16, 1, group=filters)
    graph, saving = reordered(net)
    assert [shape[2:] for shape in kernels(graph)] == [(16, 1), (1, 32), (16, 1), (1, 63)]
    assert saving > 4


def test_a_temporal_filter_that_branches_share_moves_behind_each():
    net = Net(1, 16, 200)
    x = net.conv("x", 4, 1, 1, 32)
    branches = [
        net.add("Elu", net.conv(x, 4, 1, rows, 1, group=4, strides=[8, 1])) for rows in (16, 8)
    ]
    net.add("Concat", *branches, axis=2)
    assert reordered(net)[1] > 3


@pytest.mark.parametrize("between", ["Elu", "Identity"])
def test_nothing_moves_across_an_activation_or_for_no_gain(between):
    net = Net(8, 1, 200)
    net.conv(net.add(between, net.conv("x", 8, 1, 1, 16, group=8)), 8, 8, 1, 1)
    source = imported(net.model())
    assert reorder_convolutions(source) is source
