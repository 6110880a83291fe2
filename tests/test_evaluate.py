"""`evaluate`, from the command line and from Python."""

import csv
import json

import numpy as np
import pytest
from scipy.stats import binomtest

import orbitalc
from orbitalc.pipelines.artifact import seal
from orbitalc.robustness import Assessor, Attacker, Found
from orbitalc.robustness.intervals import proportion_interval
from tests.decoders import Linear, balanced_eegnet
from tests.graphs import imported
from tests.support import Net, onnx_runtime, signed_trials
from tests.test_data_support import changed, command, saved, study

EPS = 0.05


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(report, key):
    return np.array([row[key] for row in report["per_trial"] if row["eps"] == report["eps"]])


def linear_files(classes=4):
    model = Linear(classes)
    model.net.save("linear.onnx")
    saved("data.npz", {"X": model.trials, "y": model.labels})
    return model


@pytest.mark.parametrize("classes", [2, 3, 12])
def test_linear_counts_equal_the_closed_form(classes, capsys):
    model = linear_files(classes)
    done = command(capsys, "evaluate", "linear.onnx", "--data", "data.npz", "--eps", EPS, "--json")
    report, exact = json.loads(done.stdout), model.worst_margins(EPS)
    assert (done.code, report["trials"]) == (0, 128)
    assert report["clean"] == np.mean(model.worst_margins(0) > 0)
    assert report["robust"] == report["certified"] == np.mean(exact > 0)
    assert report["chance"] == np.bincount(model.labels).max() / 128
    with open("build/linear-evaluation.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["robust"] == "1" for row in rows] == (exact > 0).tolist()
    if classes <= 4:  # every rival is tried on every trial
        np.testing.assert_allclose([float(row["worst_margin"]) for row in rows], exact, atol=1e-4)
    assert all(attack["tried"] == 0 for attack in report["attacks"][3:])


def test_a_sweep_follows_the_closed_form(capsys):
    model = linear_files()
    report = orbitalc.evaluate("linear.onnx", "data.npz", eps=[0.05, 0, 0.2, 0.01])
    assert report["eps"] == 0.05
    for result in report["sweep"]:
        exact = np.mean(model.worst_margins(result["eps"]) > 0)
        assert result["robust"] == result["certified"] == result["attacks"][-1]["accuracy"] == exact
    text = command(capsys, "evaluate", "linear.onnx", "--data", "data.npz", "--eps", "0.2,0.01")
    assert "no better than a constant answer" in text.stdout
    assert f"{report['sweep'][3]['robust']:.1%}" in text.stdout


@pytest.fixture
def decoder():
    net, *data = balanced_eegnet(40)
    return net.save("eegnet.onnx"), tuple(data)


def test_the_shortcut_gives_what_every_attack_on_every_trial_gives(decoder):
    quick, full = (orbitalc.evaluate(*decoder, eps=0.02, all_attacks=x) for x in (False, True))
    np.testing.assert_array_equal(column(quick, "robust"), column(full, "robust"))
    assert 0 < full["certified"] <= full["robust"] < full["clean"]
    assert {attack["tried"] for attack in full["attacks"]} == {40}
    assert quick["attacks"][-1]["tried"] == round(40 * (quick["robust"] - quick["certified"]))
    for attack in full["attacks"]:
        spared = [attack["name"] not in row["broken_by"] for row in full["per_trial"]]
        assert attack["accuracy"] == np.mean(spared) >= full["robust"]


def test_an_attack_of_torchattacks_joins_the_union(decoder):
    torchattacks = pytest.importorskip("torchattacks")
    extra = [orbitalc.TorchAttack(torchattacks.MIFGSM, steps=3), "torchattacks:FGSM"]
    report = orbitalc.evaluate(*decoder, eps=EPS, attacks=extra, all_attacks=True)
    last = {attack["name"]: attack["broken"] for attack in report["attacks"][-2:]}
    assert list(last) == ["torchattacks:MIFGSM", "torchattacks:FGSM"]
    assert min(last.values()) > 0


def test_the_reference_has_the_last_word():
    model = Linear(2)
    attacker = Attacker(imported(model.net.model()))

    def classify(trials):
        return onnx_runtime(model.net.model(), trials)[0].argmax(1)

    def boaster(attacker, trials, *_):
        return Found(trials, np.full(len(trials), -1.0))

    boaster.name = "boaster"
    assessor = Assessor(attacker, classify, [boaster], uncertifiable="Not wanted.")
    (verdicts,) = assessor.sweep(model.trials, model.labels, [EPS]).values()
    assert verdicts.outcomes[-1].tried.any()
    np.testing.assert_array_equal(verdicts.robust, model.worst_margins(EPS) > 0)


def test_an_artifact_is_judged_by_its_compiled_model():
    model = linear_files(2)
    artifact = orbitalc.compile("linear.onnx", target="cpu")
    report = orbitalc.evaluate(artifact, "data.npz", eps=EPS)
    assert report["robust"] == report["certified"] == np.mean(model.worst_margins(EPS) > 0)
    model.net.add("Neg", model.net.nodes[-1].name)
    model.net.save(artifact.path / "model.onnx")
    (artifact.path / "report.json").unlink()
    seal(artifact.path, artifact.report)
    changed_report = orbitalc.evaluate(artifact, "data.npz", eps=EPS)
    assert changed_report["clean"] == 1 - report["clean"]
    assert changed_report["certified"] is None


def test_half_precision_gets_no_float_certificate(decoder):
    path, data = decoder
    report = orbitalc.evaluate(orbitalc.compile(path, target="jetson-fp16"), data, eps=0.5)
    assert report["certified"] is None
    assert "rounds more coarsely" in report["uncertified_reason"]
    assert report["robust"] < 0.2 < report["clean"]


def test_an_operator_without_bounds_is_named(capsys):
    net = Net(3, 20)
    net.dense(net.add("Softmax", "x", name="attention"), 60, 2)
    saved("data.npz", {"X": signed_trials(net.shape, 4), "y": [0, 1, 0, 1]})
    done = command(capsys, "evaluate", net.save("model.onnx"), "--data", "data.npz")
    assert done.code == 0
    assert "No certificate" in done.stdout
    assert "attention" in done.stdout


def test_a_collapsed_model_is_flagged(capsys):
    model = linear_files()
    assert not orbitalc.evaluate("linear.onnx", "data.npz")["collapsed"]
    model.net.add("Add", model.net.nodes[-1].name, np.array([0, 0, 99, 0], np.float32))
    done = command(capsys, "evaluate", model.net.save("linear.onnx"), "--data", "data.npz")
    assert "collapsed to one class, 2" in done.stdout


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    pytest.importorskip("torch")
    arrays = changed(study(), class_names=["=left", "right", "feet"], y=study()["y"] + 1)
    path = tmp_path_factory.mktemp("trained") / "model.onnx"
    return orbitalc.train("eegnet", arrays, output=path, epochs=8, progress=False), arrays


def test_training_trials_are_never_passed_off_as_a_test(trained):
    model, arrays = trained
    for data in (arrays, changed(arrays, session=None)):
        report = orbitalc.evaluate(model, data)
        assert column(report, "trial").tolist() == list(range(36, 48))
        assert report["clean"] == model.report["splits"]["test"]["accuracy"]
    seen = changed(arrays, X=arrays["X"][:36], y=arrays["y"][:36], session=None)
    with pytest.raises(orbitalc.InputError, match=r"all 36 trials .* trained or validated"):
        orbitalc.evaluate(model, seen)
    assert "this is no test" in orbitalc.evaluate(model, seen, split="all")["notes"][0]


def test_eps_in_microvolts_whatever_the_unit(trained):
    model, arrays = trained
    in_volts = changed(arrays, X=arrays["X"] * 1e-6, unit="V")
    size = orbitalc.evaluate(model, in_volts, eps=0.01)["eps_microvolts"]
    # One microvolt more of an in-band tone shows what one unit of the input is.
    tone = np.sin(2 * np.pi * 16 * np.arange(128) / 128)
    moved = orbitalc.preprocess(model, changed(arrays, X=arrays["X"] + tone))
    gains = np.abs(moved - orbitalc.preprocess(model, arrays))[0, :, 40:90].max(1)
    np.testing.assert_allclose([size["min"], size["max"]], np.sort(0.01 / gains)[::2], rtol=0.03)


def test_attack_takes_the_labels_that_trained_the_model(trained):
    model, arrays = trained
    trials, labels = orbitalc.preprocess(model, arrays), arrays["y"][36:]
    expected = orbitalc.attack(model, trials, labels - 1)
    for same in (labels, np.array(arrays["class_names"])[labels - 1], np.eye(3)[labels - 1]):
        np.testing.assert_array_equal(orbitalc.attack(model, trials, same), expected)
    with pytest.raises(orbitalc.InputError, match="may number the outputs or name the classes"):
        orbitalc.attack(model, trials[:2], [1, 2])


def test_the_table_keeps_names_as_text_and_replaces_only_its_own_kind(trained, tmp_path):
    table, other = tmp_path / "trials.csv", tmp_path / "notes.csv"
    for _ in range(2):
        orbitalc.evaluate(*trained, output=table)
    assert ",'=left," in table.read_text()
    other.write_text("mine")
    with pytest.raises(orbitalc.InputError, match="is no evaluation"):
        orbitalc.evaluate(*trained, output=other)
    assert other.read_text() == "mine"


@pytest.mark.parametrize(("successes", "trials"), [(0, 5), (1, 58), (66, 288), (32, 32)])
def test_intervals_match_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(method="wilson")
    np.testing.assert_allclose(proportion_interval(successes, trials), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--eps", "-1"], "eps must be"),
        (["--eps", "big"], "give numbers"),
        (["--attack", "nope"], "no attack 'nope'"),
        (["--split", "other"], "no split"),
    ],
)
def test_bad_options_get_one_line(words, message, capsys):
    linear_files()
    done = command(capsys, "evaluate", "linear.onnx", "--data", "data.npz", *words)
    assert (done.code, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def with_head(net, x, *steps):
    for step in steps:
        name, *operands = (step,) if isinstance(step, str) else step
        x = net.add(name, x, *operands)
    return x


GUARDED = ("Clip", 1e-7, 1 - 1e-7)


@pytest.mark.parametrize(
    ("columns", "scale", "head"),
    [
        (3, 30.0, ["Sigmoid"]),
        (3, 100.0, ["Softmax", GUARDED, "Log"]),
        (3, 100.0, ["Softmax", ("Add", 1e-8), "Log"]),
        (3, 1e-9, []),
        (2, 1.0, ["Softmax", ("Slice", [1], [2], [1])]),
        (2, -1.0, ["Softmax", ("Slice", [0], [1], [1])]),
        (1, 10.0, ["Tanh"]),
        (1, 1.0, ["Sigmoid", GUARDED]),
        (1, 1.0, ["Sigmoid", "Log"]),
    ],
)
def test_any_head_is_judged_at_its_logits(columns, scale, head):
    net, trials = Net(12), signed_trials((12,), 100)
    weights = np.random.default_rng(0).standard_normal((12, columns)).astype(np.float32)
    net.save("head.onnx", with_head(net, net.add("MatMul", "x", weights * scale), *head))
    weights = np.hstack([0 * weights, weights]) if columns == 1 else weights
    labels = (trials @ weights).argmax(1)
    gaps = weights.T[labels, :, None] - weights
    worst = np.einsum("ti,tic->tc", trials, gaps) - 0.1 * np.abs(gaps).sum(1)
    report = orbitalc.evaluate("head.onnx", (trials, labels), eps=0.1, progress=False)
    assert (report["clean"], report["robust"]) == (1, np.mean(worst.min(1) >= 0))
    assert orbitalc.predict("head.onnx", (trials, labels)).labels.tolist() == list(map(str, labels))


def test_attacks_that_could_do_nothing_are_refused():
    model = linear_files()
    with pytest.raises(orbitalc.InputError, match="lost in rounding"):
        orbitalc.attack("linear.onnx", model.trials + 1e5, model.labels)
    with pytest.raises(orbitalc.InputError, match="rivals must be"):
        orbitalc.attack("linear.onnx", model.trials, model.labels, "margin,rivals=0")
    with pytest.raises(orbitalc.InputError, match="batch axis"):
        orbitalc.attack("linear.onnx", model.trials[0], model.labels[0])
