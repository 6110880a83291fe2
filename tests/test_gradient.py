"""The compiled gradient, against PyTorch's autograd."""

import numpy as np
import pytest

from orbitalc.analysis.logits import logits_graph
from orbitalc.graph import Graph
from orbitalc.ops import Unary
from orbitalc.ops.term import Term, graph_of
from orbitalc.ops.unary import _FUNCTIONS
from orbitalc.passes.differentiate import pull_back
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.robustness.engine import Engine
from orbitalc.routine import Routine
from tests.graphs import imported
from tests.random_graphs import RandomModel
from tests.support import ZOO, Net, assert_close, signed_trials

torch = pytest.importorskip("torch")

NATIVE, TORCH = Engine(1, "cpu", compiled=True), Engine(1, "cpu", compiled=False)


def gradients(graph, engine, trials):
    """Ours on the rewritten graph, and autograd's in float64 on the graph as it was."""
    from orbitalc.frontend.torch_view import to_module

    graph = Graph.between(graph.input, graph.outputs[0])
    flows = signed_trials(graph.outputs[0].shape, len(trials), seed=1)
    x = torch.tensor(trials, dtype=torch.float64, requires_grad=True)
    (to_module(graph).double()(x) * torch.tensor(flows)).sum().backward()
    (result,), point = rewritten(graph).outputs, Term(graph.input)
    backward = graph_of(gradient=pull_back(Term(result), Term.given("flow", *result.shape), point))
    given = {graph.input.name: trials, "flow": flows}
    (actual,) = engine.run(Routine((backward,)), ["gradient"], **given)
    return actual.reshape(trials.shape), x.grad.numpy()


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs(seed):
    net = RandomModel(seed)
    engine = TORCH if seed % 5 else NATIVE
    graph = imported(net.model(*net.outputs))
    actual, expected = gradients(graph, engine, signed_trials(net.shape))
    defined = np.isfinite(expected)  # autograd gives NaN behind a root of zero
    assert np.isfinite(actual).all()
    assert_close(actual * defined, np.where(defined, expected, 0))


@pytest.mark.parametrize("name", ZOO)
def test_zoo(name, shared):
    graph = logits_graph(open_source(shared / "models" / name, None, None).graph)
    assert_close(*gradients(graph, NATIVE, signed_trials(graph.input.shape, 2)), 1e-3)


PARAMETERS = {
    "Celu": [(0.7,)],
    "Clip": [(-0.5, 0.8), (-np.inf, 0.1), (0.1, np.inf)],
    "Elu": [(1.0,), (0.3,), (-0.3,)],
    "HardSigmoid": [(0.4, 0.5)],
    "LeakyRelu": [(0.1,), (-0.5,), (0.0,)],
    "Pow": [(2.0,), (3.0,), (0.5,), (-1.5,), (1.0,)],
    "Selu": [(1.6, 1.05)],
}


@pytest.mark.parametrize("engine", [NATIVE, TORCH], ids=["native", "torch"])
def test_every_function_of_one_element(engine):
    x = Term.given("x", 64)
    for kind in _FUNCTIONS:
        for parameters in PARAMETERS.get(kind, [()]):
            trials = signed_trials((64,)) * 4
            trials = np.abs(trials) if kind in ("Log", "Sqrt", "Pow") else trials
            graph = Graph.between(x.node, Unary(kind, parameters)(x.node))
            actual, expected = gradients(graph, engine, trials)
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=kind)


@pytest.mark.parametrize("seed", range(60))
def test_any_window(seed):
    random = np.random.default_rng(seed)
    kernel, strides, dilations = random.integers(1, [[5, 6], [4, 4], [3, 3]]).tolist()
    pads = [int(random.integers(0, size)) for size in kernel * 2]
    net = Net(4, 9, 23, seed=seed)
    if seed % 3 == 0:
        net.conv("x", 6, 2, *kernel, group=2, strides=strides, dilations=dilations, pads=pads)
    else:
        kind = ["MaxPool", "AveragePool"][seed % 3 - 1]
        net.add(kind, "x", kernel_shape=kernel, strides=strides, pads=pads)
    trials = signed_trials(net.shape).round()  # so that maxima tie
    assert_close(*gradients(imported(net.model()), TORCH, trials))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_that_repeats_samples(mode):
    net = Net(3, 50, opset=19)
    net.add("Tanh", net.add("Pad", "x", [0, 1, 40, 0, 2, 3], mode=mode))
    assert_close(*gradients(imported(net.model()), NATIVE, signed_trials(net.shape)))


def test_a_root_of_zero_spoils_no_other_gradient():
    net = Net(2, 40)
    net.add("Sqrt", net.add("Relu", net.conv("x", 3, 2, 9)))
    actual, _ = gradients(imported(net.model()), NATIVE, signed_trials(net.shape))
    assert np.isfinite(actual).all()
    assert actual.any()
