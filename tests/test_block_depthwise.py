import pytest

from orbitalc.ops import Conv
from orbitalc.passes.block_depthwise import block_depthwise
from tests.graphs import assert_same_outputs, imported
from tests.support import Net


@pytest.mark.parametrize(
    "channels, rows, taps, groups", [(6, 1, 16, 8), (8, 1, 16, 8), (6, 1, 3, 6), (1, 22, 31, 24)]
)
def test_long_depthwise_filters_come_in_blocks_of_four(channels, rows, taps, groups):
    net = Net(channels, rows, 60)
    net.conv("x", channels, 1, 1, taps, group=channels, pads=[0, 1, 0, 2])
    graph = block_depthwise(imported(net.model()))
    assert [node.op.groups for node in graph.nodes if isinstance(node.op, Conv)] == [groups]
    assert_same_outputs(graph, net.model())
