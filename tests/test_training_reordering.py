"""The fast network against plain PyTorch: outputs, gradients and running statistics."""

import numpy as np
import pytest

from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.pipelines.source import open_source
from orbitalc.training.architectures import published
from tests.random_graphs import RandomModel
from tests.support import Net, assert_close, onnx_runtime, signed_trials

torch = pytest.importorskip("torch")

from benchmarks.training_plain import PlainModel  # noqa: E402
from orbitalc.frontend.torch_view import to_module  # noqa: E402
from orbitalc.ops import Dropout  # noqa: E402
from orbitalc.training import chains, kernels  # noqa: E402
from orbitalc.training.network import Network  # noqa: E402


@pytest.fixture(autouse=True)
def several_pieces(monkeypatch):
    monkeypatch.setattr(kernels, "_PIECE", 1000)


@pytest.fixture
def all_compiled(monkeypatch):
    monkeypatch.setattr(chains, "_FEWEST_ELEMENTS", 1)


def without_dropout(graph):
    return graph.map(lambda node, new: new[0] if isinstance(node.op, Dropout) else node.on(*new))


def differentiate(run, trials, dtype=torch.float64):
    trials = torch.tensor(trials, dtype=dtype, requires_grad=dtype == torch.float64)
    logits = run(trials)
    (logits * torch.arange(logits.numel()).view_as(logits).cos()).sum().backward()
    return logits.detach(), trials.grad


def fast_layers(network):
    return [type(node.op).__name__ for node in network.fast.nodes]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("architecture", ["eegnet", "shallow"])
def test_published_networks_match_plain_pytorch(architecture, training, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    graph = without_dropout(published(architecture, (5, 203), 3, np.random.default_rng(0)).graph)
    plain = PlainModel(architecture, graph, channels_last=False).module.double().train(training)
    for layer in plain.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.eval()
    network, trials = Network(graph).double().train(training), signed_trials((5, 203), 6) + 0.4

    expected = differentiate(lambda x: plain(x[:, None]), trials)
    torch.testing.assert_close(differentiate(network, trials), expected)
    assert len(network.weights) == len(list(plain.parameters()))
    for constant, parameter in network.weights.items():
        torch.testing.assert_close(parameter.grad, plain.get_parameter(constant.name).grad)
    for constant in network.trained_graph().constants:
        np.testing.assert_allclose(constant.array, plain.state_dict()[constant.name], atol=1e-6)
    assert "SpatialFirst" in fast_layers(network)


def pair(taps, pads, groups, norm=True, bias=True, samples=40):
    net = Net(1, 3, samples)
    x = net.conv("x", 4, 1, 1, taps, pads=[0, pads[0], 0, pads[1]], bias=bias)
    x = net.conv(net.norm(x, 4) if norm else x, 8, 4 // groups, 3, 1, group=groups, bias=bias)
    net.dense(net.add("Tanh", x), 8 * (samples + sum(pads) - taps + 1), 3)
    return net


def long_filter(channels, rows, groups, filters):
    net = Net(channels, 3, 90)
    x = net.conv("x", filters, channels // groups, rows, 70, pads=[0, 9, 0, 4], group=groups)
    net.dense(x, filters * (4 - rows) * 34, 3)
    return net


def pooling(activation, taps, stride):
    net = Net(2, 3, 41)
    x = net.add(activation, net.conv("x", 2, 2, 1, 1))
    x = net.add("AveragePool", x, kernel_shape=[1, taps], strides=[1, stride])
    net.dense(x, 6 * ((41 - taps) // stride + 1), 3)
    return net


def branching():
    net = Net(1, 3, 40)
    temporal = net.conv("x", 4, 1, 1, 3)
    net.dense(net.add("Add", net.conv(temporal, 4, 1, 3, 1, group=4), temporal), 4 * 3 * 38, 3)
    return net


CASES = {
    "depthwise": (pair(9, (4, 4), 4), "SpatialFirst"),
    "grouped": (pair(8, (0, 0), 2), "SpatialFirst"),
    "dense": (pair(8, (7, 0), 1, bias=False), "SpatialFirst"),
    "folded norm": (pair(8, (3, 4), 4, norm=False), "SpatialFirst"),
    "padding beyond the kernel": (pair(3, (6, 5), 4), "SpatialFirst"),
    "kernel beyond the trial": (pair(31, (15, 15), 4, samples=10), "SpatialFirst"),
    "one tap": (pair(1, (0, 0), 4), "SpatialFirst"),
    "long depthwise": (long_filter(4, 1, 4, 4), "LongFilter"),
    "long grouped": (long_filter(8, 1, 2, 16), "LongFilter"),
    "long over all rows": (long_filter(2, 3, 1, 6), "LongFilter"),
    "overlapping pool": (pooling("Tanh", 6, 4), "RunPool"),
    "pooled ELU": (pooling("Elu", 4, 4), "RunPool"),
    "pooled ELU with gaps": (pooling("Elu", 4, 6), "RunPool"),
    "temporal layer with two readers": (branching(), "Conv"),
}


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_any_graph_trains_as_its_plain_form(case, training):
    net, layer = CASES[case]
    graph, trials = canonicalize(from_onnx(net.model())), signed_trials(net.shape, 7) + 0.4
    plain, network = to_module(graph).double().train(training), Network(graph).double()
    assert layer in fast_layers(network)

    torch.testing.assert_close(
        differentiate(network.train(training), trials), differentiate(plain, trials)
    )
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    torch.testing.assert_close(list(network.buffers()), list(plain.buffers()))


def assert_compiled_like_plain(graph, training):
    """Float32 against float64, relative to the largest gradient, since some are exactly zero."""
    trials = signed_trials(graph.input.shape, 7) + 0.4
    plain, network = to_module(graph).double().train(training), Network(graph).train(training)
    logits, _ = differentiate(network, trials, torch.float32)
    assert_close(logits.numpy(), differentiate(plain, trials)[0].numpy())
    largest = max(float(theirs.grad.abs().max()) for theirs in plain.parameters())
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        np.testing.assert_allclose(ours.grad, theirs.grad, rtol=1e-3, atol=1e-4 * largest)
    for ours, theirs in zip(network.buffers(), plain.buffers(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    return network


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("architecture", ["eegnet", "shallow"])
def test_published_networks_train_as_compiled_code(architecture, training):
    graph = without_dropout(published(architecture, (5, 403), 3, np.random.default_rng(0)).graph)
    assert "Chain" in fast_layers(assert_compiled_like_plain(graph, training))


@pytest.mark.parametrize("case", [name for name in CASES if "long" not in name])
def test_compiled_chains_train_as_the_plain_form(case, all_compiled):
    assert_compiled_like_plain(canonicalize(from_onnx(CASES[case][0].model())), training=True)


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_train_as_compiled_code(seed, all_compiled):
    net = RandomModel(seed)
    x, shape = net.input, net.shape
    for block in (net.temporal_then_spatial, net.activation, net.convolution, net.pool):
        x, shape = block(x, shape)
    net.outputs = [net.dense(net.norm(x, shape[0]), int(np.prod(shape)), 3)]
    assert_compiled_like_plain(canonicalize(from_onnx(net.model())), training=seed % 2 == 0)


def test_compiled_dropout_is_the_same_in_both_directions():
    graph = published("eegnet", (5, 403), 3, np.random.default_rng(0)).graph
    network, trials = Network(graph).train(), torch.tensor(signed_trials((5, 403), 4))
    weight = next(w for constant, w in network.weights.items() if "spatial" in constant.name)

    def loss():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return network(trials).square().sum()

    loss().backward()
    step = 1e-2 * weight.grad / weight.grad.norm()
    with torch.no_grad():
        higher = (weight.add_(step), loss())[1]
        lower = (weight.sub_(2 * step), loss())[1]
    assert float(higher - lower) == pytest.approx(2 * float((step * weight.grad).sum()), rel=0.02)


@pytest.mark.parametrize(
    "name", ["EEGNet.batchnorm", "EEGNet.dynamo", "ShallowFBCSPNet.dynamo", "MSVTNet.dynamo"]
)
def test_imported_models_take_the_fast_route(shared, name):
    path = shared / f"models/zoo/{name}.onnx"
    network = Network(open_source(path, None, None).graph)
    trials = signed_trials(network.source.input.shape, 2)
    assert_close(network(torch.tensor(trials)).detach().numpy(), onnx_runtime(path, trials)[0])
    assert {"Chain", "SpatialFirst", "LongFilter"} & set(fast_layers(network))


@pytest.mark.parametrize("ratio", [0.0, 0.25, 0.9])
def test_dropout_drops_its_share_everywhere_and_keeps_the_mean(ratio):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        kept = kernels.dropout_mask((50_000, 4), ratio)
    np.testing.assert_allclose((kept == 0).float().mean(0), ratio, atol=0.01)
    np.testing.assert_allclose(kept.max(), 1 / (1 - ratio), rtol=1e-3)
