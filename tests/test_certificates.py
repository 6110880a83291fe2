"""Certificates, against closed forms, PyTorch's autograd and ONNX Runtime."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import orbitalc
from orbitalc.analysis.logits import logits_graph
from orbitalc.graph import Graph
from orbitalc.ops import Unary
from orbitalc.ops.bounds import Interval
from orbitalc.ops.term import Term, graph_of
from orbitalc.ops.unary import _FUNCTIONS
from orbitalc.passes.rewrites import rewritten
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import tightening
from orbitalc.robustness.bound_runner import BoundRunner
from orbitalc.robustness.certificates import _Prover, certify
from orbitalc.robustness.crown import Enclosure, Network
from orbitalc.robustness.leaning import leaning_graph
from tests.graphs import imported, operators
from tests.random_graphs import RandomModel
from tests.support import Net, onnx_runtime, signed_trials

torch = pytest.importorskip("torch")


def prepared(model):
    return rewritten(logits_graph(imported(model)))


def leads(logits, labels):
    """Each trial's lead over each other class."""
    rivals = (labels[:, None] + np.arange(1, logits.shape[1])) % logits.shape[1]
    rows = np.arange(len(labels))[:, None]
    return logits[rows, labels[:, None]] - logits[rows, rivals]


def attacked_leads(path, trials, labels, eps):
    """The lowest that ONNX Runtime gives after sign steps from the centre and from corners."""
    module, random = orbitalc.to_torch(path).requires_grad_(False), np.random.default_rng(0)
    rivals = onnx_runtime(path, trials[:1])[0].shape[1] - 1
    copies = 2 * rivals
    x, y = np.tile(trials, (copies, *[1] * (trials.ndim - 1))), np.tile(labels, copies)
    target = np.arange(len(x)) // len(trials) % rivals
    change = eps * random.choice([-1, 1], x.shape)
    change[: len(x) // 2] = 0
    points = []
    for step in (2, 2, 1, 0.5, 0.25):
        point = torch.tensor(x + change, dtype=torch.float32, requires_grad=True)
        leads(module(point), y)[np.arange(len(x)), target].sum().backward()
        change = (change - step * eps * point.grad.nan_to_num().sign().numpy()).clip(-eps, eps)
        points.append((x + change).astype(np.float32))
    (logits,) = onnx_runtime(path, np.concatenate(points))
    return leads(logits, np.tile(y, len(points))).reshape(-1, len(trials), rivals).min(0)


class RandomClassifier(RandomModel):
    """Random blocks, with those that only certificates find hard in place of attention."""

    def attention(self, x, shape):
        if self.between(0, 1):
            power, shape = self.pool(self.add("Mul", x, x), shape)
            return self.add("Log", self.add("Clip", power, 0.05)), shape
        other = self.pick([self.weight(*shape), self.same(x, shape[0], shape[0])])
        if isinstance(other, str) and self.between(0, 1):
            return self.add("Div", x, self.add("Add", self.add("Abs", other), 1.0)), shape
        if self.between(0, 3) == 0:
            return self.add("Where", self.weight(*shape) > 0, x, other), shape
        return self.add(self.pick(["Max", "Min"]), x, other), shape

    def classifier(self):
        self.nodes.pop()
        x = self.nodes[-1].output[0]
        return self.dense(x, imported(self.model(x)).outputs[0].size, 3)


@pytest.mark.parametrize("seed", range(30))
def test_no_point_falls_below_a_bound(seed, tmp_path):
    """The later bounds are taken one by one, since `certify` keeps them for trials in doubt."""
    net = RandomClassifier(seed)
    path = net.save(tmp_path / "model.onnx", net.classifier())
    trials, labels = signed_trials(net.shape), np.zeros(3, int)
    eps = [0.003, 0.03, 0.3][seed % 3]
    attacked = attacked_leads(path, trials, labels, eps)
    prover = _Prover(Network(prepared(net.model())), eps, 2)
    assert (prover.margins(trials, labels) <= attacked.min(1)).all()
    lean = np.random.default_rng(seed).uniform(-1, 1, trials.shape)
    given = prover._limited({"trial": trials, "contest": np.array([1, -1, 0])})
    for _ in range(4):
        found = prover._leaning(given | {"lean": lean})
        assert not (np.fmax(found["upright"], found["lead"]) > attacked[:, :1]).any()
        lean = found["next_lean"]


PARAMETERS = {
    "Celu": [(0.7,)],
    "Clip": [(-0.5, 0.8), (-np.inf, 0.1), (0.1, np.inf)],
    "Elu": [(1.0,), (0.3,), (2.0,), (-0.3,)],
    "HardSigmoid": [(0.4, 0.5), (-0.4, 0.2)],
    "LeakyRelu": [(0.1,), (-0.5,), (2.0,)],
    "Pow": [(p,) for p in (-2.0, -0.5, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0)],
    "Selu": [(1.67, 1.05)],
}
FUNCTIONS = [Unary(kind, given) for kind in _FUNCTIONS for given in PARAMETERS.get(kind, [()])]


@pytest.mark.parametrize("fit", ["tangent", "parallel", "curved"])
@pytest.mark.parametrize("function", FUNCTIONS, ids=repr)
def test_lines_enclose_each_function(function, fit):
    random = np.random.default_rng(0)
    clean = np.r_[np.repeat([-3.0, 0.0, 3.0], 50), random.normal(0, 3, 1850)].astype(np.float32)
    fall, rise = random.choice([0, 1e-3, 0.1, 1, 5], (2, 2000)) * random.random((2, 2000))
    given = {"clean": clean, "low": np.float32(clean - fall), "high": np.float32(clean + rise)}
    relaxed = function.relax(fit, Interval.between(*(Term.given(x, 2000) for x in given)))
    x, planes = Term.given("x", 2000), (relaxed.lower, relaxed.upper)
    below, above = (
        (x * (plane.curvature or 0.0) + plane.slopes[0]) * x + plane.offset for plane in planes
    )
    graph = graph_of(
        below=below - relaxed.rounding,
        above=above + relaxed.rounding,
        low=relaxed.image.low,
        high=relaxed.image.high,
    )
    points = np.linspace(given["low"].astype(float), given["high"].astype(float), 41)
    found = BoundRunner(graph, 1)({**given, "x": points - clean})
    values, centre = (
        function.torch(None, torch.tensor(z).double()).numpy() for z in (points, clean)
    )
    bounded = np.isfinite(found["below"] + found["above"]).all(0)
    assert bounded[given["low"] > 0].all()
    assert np.isfinite(values[:, bounded]).all()
    with np.errstate(invalid="ignore"):
        for least, middle, most in (("low", values, "high"), ("below", values - centre, "above")):
            assert ((found[least] <= middle) & (middle <= found[most]))[:, bounded].all()


def one_layer(classes):
    net = Net(1, 6, 200)
    net.dense(net.input, 6 * 200, classes)
    return net


def linear_chain(classes):
    net = Net(1, 6, 200)
    x = net.conv(net.input, 4, 1, 1, 15, auto_pad="SAME_UPPER")
    x = net.conv(net.norm(x, 4), 4, 4, 1, 9, auto_pad="SAME_UPPER")
    x = net.add("Add", x, net.conv(x, 4, 4, 3, 5, auto_pad="SAME_UPPER"))
    x = net.add("AveragePool", x, kernel_shape=[1, 8], strides=[1, 4])
    net.dense(net.dense(x, 4 * 6 * 49, 20), 20, classes)
    return net


@pytest.mark.parametrize("linear_model", [one_layer, linear_chain])
@pytest.mark.parametrize("classes", [2, 5])
def test_linear_models_reach_the_closed_form(classes, linear_model, tmp_path):
    path = linear_model(classes).save(tmp_path / "linear.onnx")
    module, trials = orbitalc.to_torch(path).double(), signed_trials((1, 6, 200), 200)
    logits = module(torch.tensor(trials).double()).detach().numpy()
    zero, labels = torch.zeros(1, 1, 6, 200).double(), logits.argmax(1)
    weights = torch.autograd.functional.jacobian(module, zero).reshape(classes, -1).numpy()
    rivals = (labels[:, None] + np.arange(1, classes)) % classes
    exposure = 0.02 * np.abs(weights[labels, None] - weights[rivals]).sum(2)
    expected = (leads(logits, labels) - exposure).min(1)
    margins = certify(prepared(linear_model(classes).model()), trials, labels, 0.02, 1).margins
    assert 20 < (expected > 0).sum() < 180
    assert (margins <= expected).all()
    # What is left is the allowance for rounding, which each layer adds to.
    assert (expected - margins).max() < (2e-4 if linear_model is one_layer else 1e-3)
    if linear_model is one_layer:
        np.testing.assert_array_equal(margins > 0, expected > 0)


def small_eegnet():
    net = Net(1, 3, 96)
    x = net.conv(net.input, 3, 1, 1, 12, auto_pad="SAME_UPPER")
    x = net.add("Elu", net.conv(x, 6, 1, 3, 1, group=3))
    x = net.add("AveragePool", x, kernel_shape=[1, 3], strides=[1, 3])
    x = net.conv(net.conv(x, 6, 1, 1, 6, group=6, auto_pad="SAME_UPPER"), 5, 6, 1, 1)
    net.dense(net.add("Elu", x), 5 * 32, 3)
    return net


@pytest.mark.parametrize("worth_compiling", [0, np.inf])
def test_probes_give_the_norms_of_the_jacobian(worth_compiling, monkeypatch):
    from orbitalc.frontend.torch_view import to_module

    monkeypatch.setattr(tightening, "_WORTH_COMPILING", worth_compiling)
    network, trials, eps = (
        Network(prepared(small_eegnet().model())),
        signed_trials((1, 3, 96)),
        3e-3,
    )
    layer = network.layers[-1]
    tightener = tightening.Tightening(Enclosure(network, eps), layer, 2)
    limits = tightener.limits({"trial": trials}, estimated=False)
    assert tightener.schedule.probes < layer.size / 2
    module = to_module(Graph.between(network.graph.input, layer))
    for row, trial in enumerate(torch.tensor(trials)):
        rows = torch.autograd.functional.jacobian(module, trial[None], vectorize=True)
        expected = eps * rows.reshape(layer.size, -1).abs().sum(1).numpy()
        for limit in limits.values():
            np.testing.assert_allclose(limit[row], expected, rtol=0.03)


def test_bounds_are_tight_for_small_changes(tmp_path):
    path, trials = small_eegnet().save(tmp_path / "model.onnx"), signed_trials((1, 3, 96), 100)
    labels = onnx_runtime(path, trials)[0].argmax(1)
    robust = attacked_leads(path, trials, labels, 0.03).min(1) > 0
    certified = certify(prepared(small_eegnet().model()), trials, labels, 0.03, 1).margins > 0
    assert 20 < robust.sum() < 90
    assert robust[certified].all()
    assert certified.sum() >= robust.sum() - 3


@pytest.mark.parametrize("function", ["Square", "Elu", "Relu"])
def test_leaning_is_sound_at_every_corner_and_beats_chords(function):
    net = Net(1, 2, 5)
    x = net.conv(net.input, 6, 1, 2, 3, auto_pad="SAME_UPPER")
    net.dense(net.add("Mul", x, x) if function == "Square" else net.add(function, x), 60, 2)
    trials, eps = signed_trials(net.shape, 12), 0.2
    corners = eps * np.reshape(list(itertools.product([-1, 1], repeat=10)), (-1, 1, *net.shape))
    points = (trials + corners).reshape(-1, *net.shape).astype(np.float32)
    (logits,) = onnxruntime.InferenceSession(net.model().SerializeToString()).run(
        None, {"x": points}
    )
    lowest = (logits[:, :1] - logits[:, 1:]).reshape(-1, len(trials), 1).min(0)
    bound = BoundRunner(leaning_graph(Enclosure(Network(prepared(net.model())), eps)), 1)
    lean = np.random.default_rng(0).choice([-1.0, 1.0], trials.shape)
    for _ in range(5):
        found = bound({"trial": trials, "contest": np.array([1, -1]), "lean": lean})
        assert (found["lead"] <= lowest).all()
        lean = found["next_lean"]
    if function != "Relu":
        assert (lowest - found["lead"]).mean() < 0.7 * (lowest - found["upright"]).mean()


def test_an_onnx_artifact_is_bounded_as_its_source_is(tmp_path):
    net = Net(1, 3, 600)
    net.dense(net.add("Elu", net.conv(net.input, 4, 1, 3, 9)), 4 * 592, 2)
    artifact = orbitalc.compile(net.save(tmp_path / "m.onnx"), target="onnx", output=tmp_path / "o")
    graphs = prepared(net.model()), prepared(onnx.load(artifact.path / "model.onnx"))
    assert "Exp" in operators(graphs[1])
    trials, labels = signed_trials(net.shape), np.zeros(3, int)
    source, compiled = (certify(graph, trials, labels, 0.02, 1).margins for graph in graphs)
    np.testing.assert_allclose(compiled, source, atol=1e-4)


def test_it_needs_neither_torch_nor_a_compiler(tmp_path):
    script = """
import sys
sys.modules["torch"] = None
import numpy as np
from orbitalc.pipelines.source import open_source
from orbitalc.robustness import certificates, tightening
tightening._WORTH_COMPILING = 0
assert not tightening._has_compiler()
graph, (trials, labels) = open_source(sys.argv[1], None, None).graph, np.load(sys.argv[2]).values()
print(np.sum(certificates.certify(graph, trials, labels, 0.03, 1).margins > 0))
"""
    path, trials = small_eegnet().save(tmp_path / "model.onnx"), signed_trials((1, 3, 96), 20)
    labels = onnx_runtime(path, trials)[0].argmax(1)
    np.savez(tmp_path / "data.npz", trials, labels)
    command = [sys.executable, "-c", script, path, tmp_path / "data.npz"]
    printed = subprocess.check_output(command, env={"PATH": str(tmp_path)}, text=True)
    margins = certify(imported(onnx.load(path)), trials, labels, 0.03, 1).margins
    assert int(printed) == np.sum(margins > 0) > 0


def test_rounding_cannot_break_a_certificate():
    """Large terms that cancel leave a margin that is mostly rounding error."""
    net = Net(4096)
    weight = np.abs(net.weight(1, 4096))
    net.add("Gemm", net.input, np.r_[weight, weight[:, ::-1]], transB=1)
    half = 1e4 + signed_trials((2048,), 64)
    trials = np.c_[half, half[:, ::-1]]
    trials[:, 0] += np.linspace(-0.05, 0.05, 64) / (weight[0, 0] - weight[0, -1])
    (logits,) = onnx_runtime(net.model(), trials)
    labels, exact = logits.argmax(1), trials.astype(float) @ np.r_[weight, weight[:, ::-1]].T
    margins = certify(prepared(net.model()), trials, labels, 0.0, 1).margins
    assert (exact.argmax(1) != labels).any()
    assert (margins <= leads(exact, labels)[:, 0]).all()


@pytest.mark.parametrize("function", ["Log", "Sqrt", "Reciprocal", "Exp"])
def test_undefined_bounds_never_certify(function):
    net = Net(3)
    x = net.add("Relu", net.add(function, net.input))
    net.add("Gemm", x, np.zeros((3, 2), np.float32), np.array([1, 0], np.float32))
    odd = 88.7 if function == "Exp" else 0.05
    trials = np.array([[1, 1, 1], [1, odd, 1], [1, np.nan, 1], [1, np.inf, 1]], np.float32)
    margins = certify(prepared(net.model()), trials, np.zeros(4, int), 0.1, 1).margins
    assert margins[0] > 0.99
    assert (margins[1:] == -np.inf).all()


def test_an_operator_without_bounds_is_named():
    net = Net(4, 5)
    net.dense(net.add("Softmax", net.input, name="attention"), 20, 2)
    result = certify(prepared(net.model()), signed_trials((4, 5)), np.zeros(3, int), 0.1, 1)
    assert result.margins is None
    assert "'attention' (Softmax)" in result.reason


def test_no_trials():
    graph, trials = prepared(small_eegnet().model()), np.zeros((0, 1, 3, 96), np.float32)
    assert certify(graph, trials, np.zeros(0, int), 0.1, 2).margins.shape == (0,)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("EEGNeX", None),
        ("ShallowFBCSPNet", None),
        ("EEGConformer", "LayerNorm"),
        ("TIDNet", "too large"),
    ],
)
def test_zoo(name, reason, shared):
    path = shared / "models" / "zoo" / f"{name}.dynamo.onnx"
    graph = rewritten(logits_graph(open_source(path, None, None).graph))
    trials = signed_trials(graph.input.shape, 1)
    (logits,) = onnx_runtime(path, trials)
    result = certify(graph, trials, logits.argmax(1), 1e-6, 1)
    if reason:
        assert result.margins is None
        assert reason in result.reason
    else:
        assert 0 < result.margins[0] < leads(logits, logits.argmax(1)).min()
