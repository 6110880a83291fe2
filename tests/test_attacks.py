"""Attacks against the closed form of linear models, torchattacks and ONNX Runtime."""

import numpy as np
import onnx
import pytest

import orbitalc
from orbitalc.robustness import Attack, Attacker
from orbitalc.robustness.attacks import METHODS
from orbitalc.targets.cpu import toolchain
from tests.decoders import Linear, balanced_eegnet, eegnet
from tests.graphs import imported
from tests.support import Net, assert_close, onnx_runtime, signed_trials

EPS = 0.05


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    """A model, trials, and the answers that it gives them."""
    net, trials, labels = balanced_eegnet(100)
    return net.save(tmp_path_factory.mktemp("decoder") / "eegnet.onnx"), trials, labels


def survivors(path, points, labels):
    return onnx_runtime(path, points)[0].argmax(1) == labels


def distance(points, trials):
    return np.abs(points.astype(np.longdouble) - trials).max()


@pytest.mark.parametrize(
    ("method", "classes"), [*((m, 2) for m in METHODS), ("margin", 3), ("margin", 12), ("fab", 4)]
)
def test_linear_models_break_exactly_where_the_closed_form_says(method, classes, tmp_path):
    model = Linear(classes)
    path = model.net.save(tmp_path / "linear.onnx")
    points = orbitalc.attack(path, model.trials, model.labels, method, EPS)
    expected = model.worst_margins(EPS) > 0
    assert 0.1 < expected.mean() < 0.9
    np.testing.assert_array_equal(survivors(path, points, model.labels), expected)


PEERS = {
    "pgd": ("PGD", {}),
    "apgd-ce": ("APGD", {"loss": "ce"}),
    "apgd-dlr": ("APGD", {"loss": "dlr"}),
    "fab": ("FAB", {}),
}


@pytest.mark.parametrize("method", PEERS)
def test_each_attack_is_as_strong_as_torchattacks(method, decoder):
    pytest.importorskip("torchattacks")
    path, trials, labels = decoder
    name, settings = PEERS[method]
    peer = orbitalc.TorchAttack(name, steps=10, **settings)
    ours = orbitalc.attack(path, trials, labels, method, 0.02, 10)
    theirs = orbitalc.attack(path, trials, labels, peer, 0.02)
    assert distance(theirs, trials) <= 0.02
    left = survivors(path, theirs, labels).sum()
    assert 10 < left < 90
    assert survivors(path, ours, labels).sum() <= left + 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "eps"), [(1, 0.005), (1e3, 0.005), (1e-5, 1e-7), (1, 0)])
def test_points_never_leave_the_ball(method, scale, eps, decoder):
    path, trials, labels = decoder
    trials = trials[:4] * np.float32(scale)
    points = orbitalc.attack(path, trials, labels[:4], method, eps, steps=3, restarts=2)
    assert (points.shape, points.dtype) == (trials.shape, np.float32)
    assert distance(points, trials) <= eps
    assert method == "fab" or distance(points, trials) >= 0.9 * eps


def test_the_ball_is_around_float64_trials_as_given(decoder):
    path, trials, labels = decoder
    precise = trials[:4, 0].astype(float) + 1000 / 3
    points = orbitalc.attack(path, precise, labels[:4])
    assert points.shape == precise.shape
    assert 0.004 < distance(points, precise) <= 0.005


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stop", [False, True])
def test_pytorch_runs_the_same_attack(method, stop, decoder, monkeypatch):
    pytest.importorskip("torch")
    path, trials, labels = decoder
    graph, given = imported(onnx.load(path)), (trials[:12], labels[:12], EPS, 0, stop)
    native = Attacker(graph).run(Attack(method, 6), *given)
    monkeypatch.setenv("CC", "no-such-compiler")
    attacker = Attacker(graph)
    assert attacker.engine.runtime == "PyTorch on cpu"
    assert_close(attacker.run(Attack(method, 6), *given).margins, native.margins, 0.01)


def test_results_depend_only_on_the_trial_and_the_seed(decoder):
    path, trials, labels = decoder
    torch = pytest.importorskip("torch")
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    whole = orbitalc.attack(path, trials[:9], labels[:9], steps=2, threads=3)
    np.testing.assert_array_equal(
        orbitalc.attack(path, trials[5:9], labels[5:9], steps=2, threads=1), whole[5:]
    )
    assert (orbitalc.attack(path, trials[:9], labels[:9], steps=2, seed=1) != whole).any()
    assert torch.equal(states[0], torch.get_rng_state())
    np.testing.assert_array_equal(states[1], np.random.get_state()[1])


def test_torchattacks_leaves_the_global_generator_alone(decoder):
    torch, torchattacks = pytest.importorskip("torch"), pytest.importorskip("torchattacks")
    path, trials, labels = decoder
    before = torch.get_rng_state()
    orbitalc.attack(path, trials[:3], labels[:3], torchattacks.APGD, steps=2)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("ending", [None, "Softmax", "LogSoftmax"])
@pytest.mark.parametrize("method", ["pgd", "apgd-ce"])
def test_confident_models_do_not_hide_their_gradient(method, ending, tmp_path):
    model = Linear(2, gain=1e4)
    if ending:
        model.net.add(ending, model.net.nodes[-1].name)
    path = model.net.save(tmp_path / "confident.onnx")
    points = orbitalc.attack(path, model.trials, model.labels, method, EPS)
    expected = model.worst_margins(EPS) > 0
    np.testing.assert_array_equal(survivors(path, points, model.labels), expected)


def test_a_single_score_is_two_classes(tmp_path):
    net = Net(5, 7)
    weight = net.weight(1, 35)
    net.add("Sigmoid", net.add("Gemm", net.add("Flatten", "x"), weight, transB=1))
    trials = signed_trials(net.shape, 2)
    points = orbitalc.attack(net.save(tmp_path / "one.onnx"), trials, [0, 1], eps=EPS)
    towards_one = EPS * np.sign(weight).reshape(5, 7)
    assert_close(points - trials, np.stack([towards_one, -towards_one]))


def test_modules_and_tensors_in_any_layout():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(24, 2))
    trials = torch.randn(6, 4, 3, 2, requires_grad=True)
    points = orbitalc.attack(module, trials, torch.zeros(6, dtype=torch.long), eps=EPS)
    step = EPS * (module[1].weight[1] - module[1].weight[0]).sign().reshape(4, 3, 2)
    assert_close(points, (trials + step).detach().numpy(), 1e-6)


def test_new_weights_reuse_the_machine_code(monkeypatch):
    nets = [eegnet(classes=4, seed=seed) for seed in (1, 2)]
    trials = signed_trials(nets[0].shape)
    Attacker(imported(nets[0].model())).logits(trials)
    monkeypatch.setattr(toolchain.Toolchain, "build_extension", None)
    logits = Attacker(imported(nets[1].model())).logits(trials)
    assert_close(logits, *onnx_runtime(nets[1].model(), trials))


def test_divergence_ascends_as_autograd_would(decoder):
    torch = pytest.importorskip("torch")
    path, trials, _ = decoder
    module, x = orbitalc.to_torch(path), torch.tensor(trials[:20])
    clean = module(x).log_softmax(1).detach()

    def divergence(points):
        given = module(points).log_softmax(1)
        return torch.nn.functional.kl_div(given, clean, reduction="sum", log_target=True)

    theirs = x + 0.2 * EPS * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    for _ in range(10):
        (gradient,) = torch.autograd.grad(divergence(theirs.requires_grad_()), theirs)
        theirs = (theirs.detach() + EPS / 4 * gradient.sign()).clamp(x - EPS, x + EPS)
    ours = Attacker(imported(onnx.load(path))).diverge(trials[:20], EPS, 10, EPS / 4, 0)
    assert distance(ours, trials[:20]) <= EPS
    assert divergence(torch.tensor(ours)) > 0.9 * divergence(theirs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "fgsm"}, "no attack 'fgsm'"),
        ({"method": "pgd,speed=3"}, "no setting 'speed'"),
        ({"eps": -1}, "eps must be"),
        ({"eps": float("nan")}, "eps must be"),
        ({"steps": 0}, "steps must be"),
        ({"restarts": 1.5}, "restarts must be"),
        ({"seed": -1}, "seed must be"),
        ({"threads": 0}, "threads must be"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"y": [0, 4]}, "outputs 0 to 3"),
        ({"y": [0, -1]}, "outputs 0 to 3"),
        ({"y": [0]}, "2 trials, but labels"),
        ({"X": np.full((2, 6, 200), np.nan)}, "trial 0 holds NaN"),
        ({"X": np.zeros((2, 200, 6))}, "shape"),
    ],
)
def test_bad_input_is_named(changes, message, decoder):
    path, trials, _ = decoder
    with pytest.raises(orbitalc.OrbitalcError, match=message):
        orbitalc.attack(**{"model": path, "X": trials[:2], "y": [0, 1], **changes})
