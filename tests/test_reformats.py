"""The exact passes for TensorRT: each must keep the outputs, and must change the graph."""

import numpy as np
import onnx
import pytest

import orbitalc
from orbitalc.export import to_onnx
from orbitalc.ops import Conv
from orbitalc.passes.eliminate_reformats import eliminate_reformats
from orbitalc.passes.fill_vectors import fill_vectors
from orbitalc.passes.insert_qdq import quantizable
from orbitalc.passes.rewrites import rewritten
from orbitalc.training.quantizing import all_int8
from tests.graphs import assert_same_outputs, imported
from tests.random_graphs import RandomModel
from tests.support import Net, assert_close, onnx_runtime, signed_trials


def passed(step, net):
    graph = step(imported(net.model()))
    assert_same_outputs(graph, net.model())
    return graph


def titles(graph):
    return [node.op.title for node in graph.nodes]


def weights(graph):
    return [node.constants[0].shape for node in graph.nodes if isinstance(node.op, Conv)]


def test_electrodes_become_channels():
    net = Net(1, 6, 50)
    net.conv("x", 8, 1, 6, 5, pads=[0, 2, 0, 1], strides=[1, 2])
    assert weights(passed(eliminate_reformats, net)) == [(8, 6, 1, 5)]


@pytest.mark.parametrize(
    ("kind", "numbers", "moves"),
    [("Elu", {}, True), ("HardSwish", {}, False), ("LeakyRelu", {"alpha": -1.0}, False)],
)
def test_an_activation_passes_a_maximum_only_if_it_never_falls(kind, numbers, moves):
    net = Net(2, 1, 50)
    x = net.add("Concat", net.conv("x", 4, 2, 1, 3), net.conv("x", 2, 2, 1, 3), axis=1)
    net.add(kind, net.add("MaxPool", x, kernel_shape=[1, 3], strides=[1, 3]), **numbers)
    assert titles(passed(eliminate_reformats, net)).count(kind) == 1 + moves


@pytest.mark.parametrize(
    ("order", "bias", "length", "count"),
    [(1, True, 60, 1), (-1, False, 60, 1), (-1, True, 60, 2), (1, True, 6000, 2)],
    ids=["after", "before", "bias under padding", "too costly"],
)
def test_a_pointwise_layer_joins_its_neighbour(order, bias, length, count):
    net, x = Net(16, 1, length), "x"
    layers = [((16, 1, 1, 9), {"group": 16, "pads": [0, 4, 0, 4]}), ((16, 16, 1, 1), {})]
    for shape, attributes in layers[::order]:
        x = net.conv(x, *shape, bias=bias, **attributes)
    assert len(weights(passed(eliminate_reformats, net))) == count


@pytest.mark.parametrize(("second", "count"), [(0.02, 1), (0.03, 2)])
def test_pairs_sink_to_their_layer_and_cancel_on_one_grid(second, count):
    def pair(x, step):
        grid = step, np.int8(0)
        return net.add("DequantizeLinear", net.add("QuantizeLinear", x, *grid), *grid)

    net = Net(2, 1, 40)
    x = net.add("Flatten", net.add("MaxPool", pair("x", 0.02), kernel_shape=[1, 2]))
    net.dense(pair(x, second), 78, 3)
    assert titles(passed(eliminate_reformats, net))[2 : 3 + count] == [
        *["Quantize"] * count,
        "Linear",
    ]


def test_odd_widths_are_filled_by_the_layer_before():
    net = Net(4, 1, 50)
    x = net.add("Sigmoid", net.conv("x", 5, 4, 1, 3))
    net.conv(net.conv(x, 5, 1, 1, 3, group=5), 3, 5, 1, 3)
    assert weights(passed(fill_vectors, net)) == [(6, 4, 1, 3), (6, 1, 1, 3), (3, 6, 1, 3)]


@pytest.mark.parametrize(("width", "expected"), [(6, (6, 8)), (32, (32, 32)), (40, (40, 4))])
def test_int8_groups_are_dense_if_narrow_and_else_whole_vectors(width, expected):
    net = Net(4, 1, 50)
    net.conv(net.add("Elu", net.conv("x", width, 4, 1, 3)), width, 1, 1, 7, group=width)
    graph = all_int8(imported(net.model()), signed_trials(net.shape))
    filled = fill_vectors(graph)
    assert weights(filled)[1][:2] == expected
    assert [node.op_type for node in to_onnx(filled).graph.node].count("QuantizeLinear") == 4
    assert_same_outputs(filled, to_onnx(graph), 1e-2)


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_their_outputs(seed):
    net = RandomModel(seed)
    model = net.model(*net.outputs)
    assert_same_outputs(fill_vectors(eliminate_reformats(rewritten(imported(model)))), model, 1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_compile_to_int8(seed, tmp_path):
    net = RandomModel(seed)
    source, trials = net.save(tmp_path / "net.onnx", *net.outputs), signed_trials(net.shape, 12)
    settings = {"target": "jetson-int8", "data": trials, "output": tmp_path / "out"}
    if not quantizable(imported(onnx.load(source))):
        with pytest.raises(orbitalc.InputError, match="no convolution or dense layer"):
            orbitalc.compile(source, **settings)
        return
    artifact = orbitalc.compile(source, **settings)
    for candidate in artifact.report["details"]["candidates"].values():
        onnx.checker.check_model(artifact.path / candidate["file"], full_check=True)
        assert_close(
            *(onnx_runtime(m, trials)[0] for m in (artifact.path / candidate["file"], source)), 0.15
        )
