import pytest

from orbitalc.passes.drop_dropout import drop_dropout
from orbitalc.passes.merge_linear import merge_linear
from tests.graphs import assert_same_outputs, imported, operators
from tests.support import Net


@pytest.mark.parametrize("hidden, layers", [(32, 1), (2, 2)], ids=["wide", "bottleneck"])
def test_linear_layers_merge_only_where_that_is_cheaper(hidden, layers):
    net = Net(20)
    net.dense(net.add("Dropout", net.dense("x", 20, hidden)), hidden, 10)
    source = imported(net.model())
    assert operators(source) == ["Linear", "Dropout", "Linear"]
    graph = merge_linear(drop_dropout(source))
    assert operators(graph) == ["Linear"] * layers
    assert_same_outputs(graph, net.model())
