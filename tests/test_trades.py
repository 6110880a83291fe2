import json
from dataclasses import replace

import numpy as np
import pytest

import orbitalc
from orbitalc.passes.prune import Budget
from orbitalc.report import summary
from orbitalc.training import RECIPES, prune_and_recover
from orbitalc.training.examples import Examples
from orbitalc.training.scores import screen
from tests.support import Net
from tests.test_recovery import imported, outputs, recovering

torch = pytest.importorskip("torch")

EPS, FAINT = 0.1, 30
VALIDATES = np.arange(300) >= 200


def linear(weight):
    net = Net(2, 16)
    x = net.add("Gemm", net.add("Flatten", "x"), np.eye(32, dtype=np.float32), transB=1)
    net.add("Gemm", x, weight.astype(np.float32), transB=1)
    return net


def fragile(count=300, seed=0):
    """Two samples show the class clearly. Many show it within eps, and the model trusts those."""
    labels = np.arange(count) % 2
    means, spreads = np.array([[1.0, 0.7]] * 2 + [[0.8 * EPS, 0.2]] * FAINT).T
    noise = np.random.default_rng(seed).standard_normal((count, 32))
    trials = ((2 * labels[:, None] - 1) * means + spreads * noise).astype(np.float32)
    return linear(np.outer([-0.5, 0.5], means / spreads**2)), trials.reshape(-1, 2, 16), labels


def closed_form(graph, trials, labels, eps=EPS):
    """The robust accuracy of a linear model of two classes."""
    origin, *units = outputs(graph, np.eye(33, 32, -1, np.float32).reshape(-1, 2, 16)) @ [-1, 1]
    margins = outputs(graph, trials) @ [-1, 1] * (2 * labels - 1)
    return np.mean(margins > eps * np.abs(units - origin).sum())


def plain_recipe(**settings):
    return recovering("paper", **{"learning_rate": 1e-2, "epochs": 10, **settings})


def test_the_paper_recipe_minimizes_the_published_loss():
    net, trials, labels = fragile(16)
    graph = imported(net)
    recipe = plain_recipe(epochs=1, learning_rate=1e-3)
    result = prune_and_recover(graph, Budget(), trials, labels, None, "trades", recipe, eps=EPS)
    pairs = zip(result.graph.constants, graph.constants, strict=True)
    assert all(
        np.abs(new.array - old.array).max() == pytest.approx(1e-3, 0.01) for new, old in pairs
    )

    # With two classes and a linear model, the search must end in one of two corners.
    logits = torch.from_numpy(outputs(graph, trials))
    reach = EPS * np.abs(graph.constants[-1].array).sum(0).sum() * torch.tensor([-0.5, 0.5])
    gaps = [
        (logits.softmax(1) * (logits.log_softmax(1) - (logits + shift).log_softmax(1))).sum(1)
        for shift in (reach, -reach)
    ]
    mistakes = torch.nn.functional.cross_entropy(logits, torch.from_numpy(labels))
    least, most = (mistakes + 2 * pick(*gaps).mean() for pick in (torch.minimum, torch.maximum))
    assert least - 1e-4 <= result.history.epochs[0].loss <= most + 1e-4


@pytest.mark.parametrize("recipe", [plain_recipe(), recovering(epochs=10)], ids=lambda r: r.name)
def test_trades_is_more_robust_than_clean_recovery(recipe):
    (net, *training), test = fragile(), fragile(1000, seed=1)[1:]
    clean, trades, again = (
        prune_and_recover(imported(net), Budget(), *training, None, method, recipe, eps=EPS).graph
        for method in ("clean", "trades", "trades")
    )
    assert closed_form(trades, *test) > closed_form(clean, *test) + 0.05
    assert screen(trades, Examples(*test), EPS).robust == closed_form(trades, *test)
    np.testing.assert_array_equal(outputs(trades, test[0]), outputs(again, test[0]))


def test_confident_logits_give_finite_gradients():
    from orbitalc.training.objectives import divergence

    wanted = torch.tensor([[120.0, 0, 0, 0]], requires_grad=True)
    given = torch.tensor([[0.0, 120, 0, 0]], requires_grad=True)
    gap = divergence(wanted, given)
    assert gap.item() == pytest.approx(120)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(gap, (wanted, given)))


def test_the_paper_recipe_stops_when_attacked_validation_trials_get_no_better():
    net, trials, labels = fragile()
    labels[VALIDATES], recipe = 1 - labels[VALIDATES], plain_recipe(epochs=30)
    result = prune_and_recover(imported(net), Budget(), trials, labels, VALIDATES, "trades", recipe)
    assert (result.method, len(result.history.epochs), result.history.kept) == ("trades", 5, 0)


@pytest.mark.parametrize(
    ("validates", "eps", "method", "words"),
    [
        (VALIDATES, EPS, "trades", "100 validation trials: none"),
        (VALIDATES, 0.0, "clean", "broke no trial"),
        (VALIDATES, 100.0, "clean", "broke every trial"),
        (None, EPS, "clean", "no validation trials"),
    ],
)
def test_auto_tries_trades_where_validation_can_judge_it(validates, eps, method, words):
    net, trials, labels = fragile()
    settings = validates, "auto", plain_recipe()
    result = prune_and_recover(imported(net), Budget(0.1), trials, labels, *settings, eps=eps)
    assert result.method == method
    assert words in result.reason


def test_auto_rejects_trades_that_costs_more_than_it_wins():
    net, trials, labels = fragile()
    recipe = replace(plain_recipe(), trades=replace(RECIPES["paper"].trades, beta=-2.0))
    result = prune_and_recover(
        imported(net), Budget(0.1), trials, labels, VALIDATES, "auto", recipe, eps=EPS
    )
    assert result.method != "trades"
    assert "; trades" in result.reason


@pytest.mark.parametrize("compiler", [True, False])
def test_compile_hardens_an_unpruned_model_and_reports_it(compiler, tmp_path, monkeypatch):
    if not compiler:
        monkeypatch.setenv("CC", str(tmp_path / "absent"))
    net, trials, labels = fragile()
    data = tmp_path / "data.npz"
    np.savez(data, X=trials, y=labels, session=VALIDATES.astype(int))
    settings = {"target": "onnx", "data": data, "recover": "trades", "eps": EPS, "epochs": 5}
    orbitalc.compile(net.save(tmp_path / "net.onnx"), output=tmp_path / "out", **settings)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    robust = report["accuracy"]["robust"]
    assert robust["source"] == closed_form(imported(net), trials[VALIDATES], labels[VALIDATES])
    assert robust["recovered"] > robust["source"]
    assert f"eps 0.1: {robust['source']:.1%} before recovery" in summary.accuracy(report)[1]
    assert not any("removed nothing" in note for note in report["notes"])

    del report["accuracy"]["robust"]  # as in an artifact of the first release
    assert not any("Robust" in line for line in summary.accuracy(report))


def test_a_negative_eps_is_refused():
    net, trials, labels = fragile()
    with pytest.raises(orbitalc.InputError, match="eps must be"):
        prune_and_recover(imported(net), Budget(), trials, labels, None, "trades", eps=-1)
