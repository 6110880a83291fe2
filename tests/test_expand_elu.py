import pytest

from orbitalc.passes.expand_elu import expand_elu
from tests.graphs import assert_same_outputs, imported, operators
from tests.support import Net


@pytest.mark.parametrize(
    "size, alpha, expected",
    [(4096, 1.0, ["Clip", "Exp", "Sub", "Max"]), (64, 1.0, ["Elu"]), (4096, 2.0, ["Elu"])],
)
def test_a_large_plain_elu_is_expanded(size, alpha, expected):
    net = Net(size)
    net.add("Elu", net.add("Mul", "x", 40.0), alpha=alpha)
    graph = expand_elu(imported(net.model()))
    assert operators(graph) == ["Mul", *expected]
    assert_same_outputs(graph, net.model(), 1e-8)
