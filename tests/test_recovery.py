from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LinearRegression

from orbitalc.analysis.elimination import elimination_order
from orbitalc.analysis.groups import analyze
from orbitalc.analysis.logits import logits_graph
from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.passes.prune import Budget, prune
from orbitalc.pipelines.source import open_source
from orbitalc.training import RECIPES, borrowing, prune_and_recover, train_decoder
from orbitalc.training.refit import refit
from tests.support import Net, assert_close, onnx_runtime, signed_trials
from tests.test_training import SFREQ, TIME, lasting, rhythms, share_right

pytest.importorskip("torch")


def recovering(name="default", **settings):
    recipe = RECIPES[name]
    return replace(recipe, recovery=replace(recipe.recovery, **settings))


def imported(net):
    return canonicalize(from_onnx(net.model()))


def outputs(graph, trials):
    return onnx_runtime(to_onnx(graph), trials)[0]


def teacher(unit=1.0, ending=None):
    """A random network with its BatchNorm folded, and trials in `unit` that it labels itself."""
    net = Net(3, 16)
    x = net.add("Conv", "x", net.weight(12, 3, 5) / np.float32(unit), net.weight(12))
    x = net.add("AveragePool", net.add("Tanh", x), kernel_shape=[3], strides=[3])
    x = net.add("Gemm", net.add("Flatten", x), net.weight(3, 48) * 10, transB=1)
    if ending:
        net.add(ending, x, axis=1)
    trials = signed_trials((3, 16), 400) * np.float32(unit)
    return imported(net), trials, onnx_runtime(net.model(), trials)[0].argmax(1)


@pytest.fixture(scope="module")
def decoder():
    return train_decoder("eegnet", *rhythms(48), None, 2, SFREQ, lasting("default", 40)).graph


def test_a_decoder_keeps_its_accuracy_ports_and_metadata(decoder):
    graph, test = replace(decoder, metadata={"unit": "uV"}), rhythms(100, seed=1)
    result = prune_and_recover(graph, Budget(0.5), *rhythms(48), None, recipe=recovering(epochs=30))
    assert result.method == "clean"
    assert share_right(result.graph, *test) >= share_right(graph, *test) - 0.02
    assert [node.shape[0] for node in result.graph.nodes if node.op.title == "Conv"] == [4, 8, 8, 8]
    assert [node.op for node in result.graph.nodes] == [node.op for node in result.pruned.nodes]
    assert (result.graph.metadata, result.graph.output_ports) == (
        graph.metadata,
        graph.output_ports,
    )
    raw = prune(result.dependencies, result.keep)
    np.testing.assert_array_equal(outputs(result.pruned, test[0]), outputs(raw, test[0]))


@pytest.mark.parametrize(
    ("unit", "ending"), [(1.0, None), (1e-5, "Softmax"), (1e4, "LogSoftmax")], ids=str
)
def test_imported_graphs_recover_in_any_unit_and_behind_any_ending(unit, ending):
    graph, trials, labels = teacher(unit, ending)
    result = prune_and_recover(
        graph, Budget(0.5), trials[:200], labels[:200], None, "clean", recovering(epochs=15)
    )
    test = trials[200:], labels[200:]
    assert share_right(result.graph, *test) >= share_right(result.pruned, *test) + 0.1
    assert [node.op for node in result.graph.nodes] == [node.op for node in result.pruned.nodes]


@pytest.mark.parametrize("ending", [["Softmax"], ["LogSoftmax"], ["Softmax", "Log"], ["Sigmoid"]])
def test_logits_are_read_ahead_of_the_ending(ending):
    net, trials, width = Net(6), signed_trials((6,)), 1 if ending == ["Sigmoid"] else 3
    x = scores = net.dense("x", 6, width)
    for op_type in ending:
        x = net.add(op_type, x)
    expected = onnx_runtime(net.model(scores), trials)[0]
    expected = np.pad(expected, ((0, 0), (1, 0))) if width == 1 else expected
    assert_close(softmax(outputs(logits_graph(imported(net)), trials), 1), softmax(expected, 1))


@pytest.mark.parametrize("follower", ["bias", "norm", "dense"])
def test_refit_replaces_filters_that_are_mixtures_of_the_rest(follower):
    net = Net(6, 30)
    kept = net.weight(3, 6, 3)
    mixtures = np.einsum("ok,kit->oit", net.weight(3, 3), kept)
    x = net.add("Conv", "x", np.concatenate([kept, mixtures]), net.weight(6) * 3)
    if follower == "dense":
        net.dense(net.add("GlobalAveragePool", x), 6, 4)
    else:
        x = net.conv(x, 4, 6, 3, strides=[2], dilations=[2], bias=follower == "bias")
        net.add("Flatten", net.norm(x, 4) if follower == "norm" else x)
    dependencies, trials = analyze(imported(net)), signed_trials((6, 30), 200)
    keep = np.ones(len(dependencies.filter_of), bool)
    keep[dependencies.groups[0].filters[3:]] = False
    pruned = prune(dependencies, keep)
    refitted = refit(dependencies, keep, pruned, trials[:180], np.random.default_rng(0))
    expected = onnx_runtime(net.model(), trials[180:])[0]
    assert_close(outputs(refitted, trials[180:]), expected, 0.01)
    assert np.abs(outputs(pruned, trials[180:]) - expected).max() > 0.1 * np.abs(expected).max()


def test_twins_stay_without_recovery_and_stand_in_for_each_other_with_it():
    net = Net(3, 200)
    weight = net.weight(3, 3, 9)
    weight[1], weight[2] = 0.9 * weight[0], 0.5 * weight[2]
    x = net.add("Relu", net.add("Conv", "x", weight))
    x = net.add("Conv", x, np.ones((1, 3, 1), np.float32))
    net.dense(x, 192, 2)
    graph, trials = imported(net), signed_trials((3, 200), 40)
    wanted = onnx_runtime(net.model(), trials)[0]
    raw, tuned = (
        prune_and_recover(
            graph, Budget(0.3), trials, wanted.argmax(1), None, how, recovering(epochs=1)
        )
        for how in ("none", "clean")
    )
    filters = raw.dependencies.groups[0].filters
    assert raw.keep[filters].tolist() == [True, True, False]
    assert tuned.keep[filters].tolist() == [True, False, True]
    errors = [np.abs(outputs(x, trials) - wanted).mean() for x in (raw.graph, tuned.pruned)]
    assert errors[0] < errors[1]


def test_filters_are_eliminated_as_least_squares_would():
    random, filters = np.random.default_rng(0), np.arange(1, 7)
    levels = random.standard_normal((200, 12)) @ (np.eye(12) + 0.2 * random.random((12, 12)))
    answers, owners = levels @ random.standard_normal((12, 3)), filters.repeat(2)[:, None]

    def fit(removed):
        left = levels[:, ~np.isin(owners[:, 0], removed)]
        return LinearRegression().fit(left, answers).predict(left).var(0).sum()

    order = elimination_order(filters, owners, levels, answers).tolist()
    for step in range(5):
        assert order[step] == max(order[step:], key=lambda one: fit([*order[:step], one]))
    assert elimination_order(filters, owners, levels, random.random((200, 3))) is None
    assert elimination_order(filters, owners, levels[:20], answers[:20]) is None


def test_a_long_filter_takes_over_a_faint_band_from_one_that_went(monkeypatch):
    """Class 1 is louder at either 8 or 24 Hz, and single taps are held still."""
    monkeypatch.setattr(borrowing, "_PACE_OF_TAPS", 0.0001)
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    loud = np.where(np.arange(200) % 4 == 1, 0, 1)
    sizes = 0.3 + labels[:, None] * (loud[:, None] == [0, 1])
    waves = np.sin(2 * np.pi * np.outer([8, 24], TIME) + random.uniform(0, 7, (200, 2, 1)))
    trials = np.float32((sizes * [1, 0.03])[:, None] @ waves)
    kernels = np.cos(2 * np.pi * np.outer([8, 24], TIME[:32])) * np.hanning(32) / [[8], [0.24]]
    net = Net(1, 128)
    x = net.add("Abs", net.add("Conv", "x", np.float32(kernels[:, None])))
    x = net.add("Flatten", net.add("GlobalAveragePool", x))
    net.add("Gemm", x, np.float32([[0, 8], [0, 8]]), np.float32([0, -5.5]))
    graph, test = imported(net), (trials[100:], labels[100:])
    result = prune_and_recover(graph, Budget(0.5), trials[:100], labels[:100], None, "clean")
    assert share_right(graph, *test) == 1
    assert share_right(result.graph, *test) > 0.95


def test_the_paper_recipe_takes_small_steps_and_stops_early():
    graph, trials, labels = teacher()
    result = prune_and_recover(graph, Budget(0.5), trials[:64], labels[:64], None, "clean", "paper")
    pairs = zip(result.graph.constants, result.pruned.constants, strict=True)
    moved = max(np.abs(new.array - old.array).max() for new, old in pairs)
    assert len(result.history.epochs) == 30
    assert moved == pytest.approx(30 * 5e-5, rel=0.1)

    # The same trials with other labels validate, so that every step makes things worse.
    twice, validates = np.tile(trials[:64], (2, 1, 1)), np.arange(128) >= 64
    labels = np.repeat([0, 1], 64)
    result = prune_and_recover(graph, Budget(0.5), twice, labels, validates, "clean", "paper")
    assert (len(result.history.epochs), result.history.kept) == (5, 0)


def test_auto_decides_on_validation_trials():
    graph, trials, labels = teacher()
    settings = np.arange(400) >= 300, "auto", recovering(epochs=3)
    result = prune_and_recover(graph, Budget(0.5), trials, labels, *settings)
    assert result.method == "clean"
    assert "100 validation trials" in result.reason

    labels[300:] = outputs(result.pruned, trials[300:]).argmax(1)
    result = prune_and_recover(graph, Budget(0.5), trials, labels, *settings)
    assert result.method == "none"
    assert result.graph is result.pruned


def test_auto_without_validation_rejects_a_failed_recovery(decoder):
    wrecking = recovering(epochs=1, learning_rate=1e3)
    result = prune_and_recover(decoder, Budget(0.25), *rhythms(48), None, "auto", wrecking)
    assert result.method == "none"


def test_auto_leaves_an_unpruned_model_alone(decoder):
    result = prune_and_recover(decoder, Budget(0.0), *rhythms(8), None)
    assert (result.method, result.history.epochs) == ("none", ())


@pytest.mark.parametrize(
    "name",
    [
        "zoo/EEGNet.batchnorm.onnx",
        "zoo/ShallowFBCSPNet.dynamo.onnx",
        "zoo/ATCNet.dynamo.onnx",
        "public/eegnet_physionet_nhwc.onnx",
        "public/ecg_arrhythmia.onnx",
        "public/ecg_openvino_cls.onnx",
    ],
)
def test_real_models_come_closer_to_their_unpruned_outputs(shared, name):
    graph = open_source(shared / "models" / name, None, None).graph
    trials = signed_trials(graph.input.shape, 8)
    wanted = softmax(outputs(logits_graph(graph), trials), 1)
    recipe = recovering(epochs=2, learning_rate=1e-4)
    result = prune_and_recover(graph, Budget(0.5), trials, wanted.argmax(1), None, "clean", recipe)
    recovered, raw = (
        np.abs(softmax(outputs(logits_graph(stage), trials), 1) - wanted).mean()
        for stage in (result.graph, result.pruned)
    )
    assert recovered < raw


def test_bad_input_is_named(decoder):
    trials, labels = rhythms(8)
    with pytest.raises(InputError, match="no recovery 'magic'"):
        prune_and_recover(decoder, Budget(0.5), trials, labels, None, "magic")
    with pytest.raises(InputError, match=r"shape \(3, 128\), not \(3, 100\)"):
        prune_and_recover(decoder, Budget(0.5), trials[..., :100], labels, None)
    with pytest.raises(InputError, match="2 classes"):
        prune_and_recover(decoder, Budget(0.5), trials, labels + 1, None)
    net = Net(3, 128)
    net.conv("x", 2, 3, 100)
    with pytest.raises(InputError, match="one score for each class"):
        prune_and_recover(imported(net), Budget(0.5), trials, labels, None)
