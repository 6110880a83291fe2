"""Train, compile, recover and predict, as a user runs them."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from scipy.signal import butter, sosfiltfilt
from scipy.special import softmax

import orbitalc
from tests.support import Net, onnx_runtime
from tests.test_data_support import CLASSES, ELECTRODES, changed, command, saved, study, weights

pytest.importorskip("torch")

STUDY = study(trials=120)
X, Y, TEST = STUDY["X"], STUDY["y"], STUDY["session"] == 1
NAMES = np.array(CLASSES)[Y]
QUICK = {"epochs": 3, "progress": False}


def train(folder, data, **options):
    return orbitalc.train("eegnet", data, output=folder / "model.onnx", **QUICK | options)


def recover(model, folder, data, **options):
    settings = {"target": "onnx", "prune": 0.5, "recover": "clean", **QUICK, **options}
    return orbitalc.compile(model, data=data, output=folder / "out", **settings)


def share_right(model, inputs, labels):
    return np.mean(onnx_runtime(model, inputs)[0].argmax(1) == labels)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("data") / "study.npz", STUDY)


@pytest.fixture(scope="module")
def model(data):
    return train(data.parent, data, recipe="paper", epochs=40)


@pytest.fixture(scope="module")
def brief_model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("brief"), STUDY)


@pytest.fixture(scope="module")
def foreign_model(model, tmp_path_factory):
    """The same network with no metadata, and its data as that network takes it."""
    proto, path = onnx.load(model.path), tmp_path_factory.mktemp("foreign") / "foreign.onnx"
    del proto.metadata_props[:]
    onnx.save(proto, path)
    inputs = orbitalc.preprocess(model, STUDY, split="all")
    return path, {"X": inputs, "y": Y, "session": TEST}


def test_training_reports_the_accuracy_that_the_file_has(model, data):
    splits = model.report["splits"]
    assert [split["trials"] for split in splits.values()] == [72, 18, 30]
    right = share_right(model.path, orbitalc.preprocess(model, data), Y[TEST])
    assert splits["test"]["accuracy"] == right > 0.8
    assert splits["test"]["chance"] == np.bincount(Y[TEST]).max() / 30


def test_the_train_command(data, tmp_path, capsys):
    path = tmp_path / "new" / "shallow.onnx"
    done = command(capsys, "train", "shallow", "--data", data, "--epochs", 2, "-o", path)
    assert done.code == 0
    assert "2/2" in done.stderr
    assert all(word in done.stdout for word in ("test", "accuracy", "chance", "left, right, feet"))
    assert [file.name for file in path.parent.iterdir()] == ["shallow.onnx"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["resnet"], "no architecture"),
        (["eegnet", "--recipe", "best"], "no recipe"),
        (["eegnet", "--epochs", 0], "at least 1"),
        (["eegnet", "--seed", -1], "seed"),
        (["eegnet", "--band", "8"], "low and a high"),
        (["eegnet", "--band", "30,8"], "band must lie"),
        (["eegnet", "--holdout", 0.2], "split of its own"),
        (["eegnet", "-o", "study.npz"], "ends in .onnx"),
    ],
)
def test_a_failed_training_leaves_the_old_model(words, message, data, tmp_path, capsys):
    (path := tmp_path / "model.onnx").write_bytes(b"old")
    done = command(capsys, "train", "-o", path, "--data", data, *words)
    assert (done.code, done.stdout, path.read_bytes()) == (2, "", b"old")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("changes", "rows"),
    [
        ({"X": X * 1e-6, "unit": "V"}, [0, 1, 2]),
        ({"X": X.astype(np.float64), "y": Y + 1, "class_names": None, "unit": None}, [0, 1, 2]),
        ({"y": NAMES, "class_names": None}, [2, 0, 1]),
    ],
)
def test_the_same_trials_give_the_same_weights(changes, rows, brief_model, tmp_path):
    other = weights(train(tmp_path, changed(STUDY, **changes)).path)
    for name, expected in weights(brief_model.path).items():
        np.testing.assert_array_equal(
            other[name], expected[rows] if name.startswith("classifier") else expected
        )


def test_test_trials_and_labels_influence_nothing(brief_model, tmp_path):
    signals, labels = X.copy(), Y.copy()
    signals[TEST], labels[TEST] = 3 * study(30, seed=1)["X"], (Y[TEST] + 1) % 2
    other = changed(STUDY, X=signals, y=labels)
    assert train(tmp_path, other).path.read_bytes() == brief_model.path.read_bytes()
    first = recover(brief_model, tmp_path / "first", STUDY, recover="auto")
    second = recover(brief_model, tmp_path / "second", other, recover="auto")
    assert (first.path / "model.onnx").read_bytes() == (second.path / "model.onnx").read_bytes()
    assert first.report["accuracy"] != second.report["accuracy"]


def test_faults_in_the_test_split_stop_training(tmp_path):
    with pytest.raises(orbitalc.InputError, match="unknown class tongue"):
        train(tmp_path, changed(STUDY, y=np.where(TEST, "tongue", NAMES), class_names=None))
    with pytest.raises(orbitalc.InputError, match="scale"):
        train(tmp_path, changed(STUDY, X=np.where(TEST[:, None, None], X * 1e-6, X)))


def test_bare_arrays_train_and_say_what_is_missing(tmp_path):
    report = train(tmp_path, (X, Y)).report
    assert (report["splits"]["test"], report["band"]) == (None, [None, None])
    assert all(option in " ".join(report["notes"]) for option in ("--sfreq", "--holdout"))


@pytest.mark.parametrize(
    ("source_band", "band", "expected"),
    [((1, 24), None, [1, 24]), ((0.1, 60), None, [4, 38]), (None, (1, 30), [1, 30])],
)
def test_a_band_that_somebody_chose_is_kept(source_band, band, expected, tmp_path):
    trained = train(tmp_path, changed(STUDY, band=source_band), band=band, recipe="paper")
    assert trained.report["band"] == expected


def test_trials_that_trained_the_model_never_count_as_a_test(model, tmp_path):
    swapped = changed(STUDY, X=X * 1e-6, unit="V", session=np.arange(len(X)) >= 60)
    report = recover(model, tmp_path, swapped, recover="none").report
    assert (report["accuracy"]["split"], report["accuracy"]["trials"]) == ("test", 30)
    assert any("30 test trials trained this model" in note for note in report["notes"])
    report = recover(model, tmp_path, changed(STUDY, X=X[~TEST], y=Y[~TEST], session=None)).report
    assert (report["accuracy"]["split"], report["accuracy"]["trials"]) == ("validation", 18)


def test_recovery_keeps_held_out_trials_out(tmp_path):
    unsplit = changed(STUDY, session=None)
    trained = train(tmp_path, unsplit, holdout=0.25)
    artifact = recover(trained, tmp_path, unsplit)
    assert artifact.report["accuracy"]["source"] == trained.report["splits"]["test"]["accuracy"]
    assert artifact.report["accuracy"]["trials"] == 30
    before, after = (onnx.load(path) for path in (trained.path, artifact.path / "model.onnx"))
    assert before.metadata_props == after.metadata_props


def test_compile_shows_accuracy_at_each_stage(model, data, tmp_path, capsys):
    words = ["--prune", 0.5, "--data", data, "--recover", "clean", "--epochs", 3, "-o", tmp_path]
    done = command(capsys, "compile", model.path, "--target", "cpu", *words)
    measured = json.loads((tmp_path / "report.json").read_text())["accuracy"]
    inputs = orbitalc.preprocess(tmp_path, data)
    assert measured["source"] == share_right(model.path, inputs, Y[TEST])
    assert measured["recovered"] == np.mean(orbitalc.load(tmp_path)(inputs).argmax(1) == Y[TEST])
    sentence = (
        f"{measured['source']:.1%} before pruning, {measured['pruned']:.1%} after pruning, "
        f"{measured['recovered']:.1%} after recovery"
    )
    for text in (done.stdout, (tmp_path / "report.html").read_text()):
        assert sentence in text
        assert "30 test trials" in text
    assert (tmp_path / "preprocess.c").exists()
    assert "30 trials of the data" in command(capsys, "verify", tmp_path, "--data", data).stdout


@pytest.mark.parametrize("trials", [None, X])
def test_without_labels_nothing_is_recovered(trials, model, tmp_path):
    report = recover(model, tmp_path, trials, recover="auto").report
    assert "not recovered, and its accuracy is unmeasured" in " ".join(report["notes"])
    assert (report["accuracy"], report["pruning"]["recovered"]) == (None, False)
    with pytest.raises(orbitalc.InputError, match="label"):
        recover(model, tmp_path, trials)


def test_recovery_refuses_unknown_classes(model, tmp_path):
    with pytest.raises(orbitalc.InputError, match=r"unknown class a, b, c.*--classes"):
        recover(model, tmp_path, changed(STUDY, class_names=["a", "b", "c"]))


def test_a_foreign_model_gets_its_trials_as_they_are(foreign_model, tmp_path):
    path, data = foreign_model
    np.testing.assert_array_equal(orbitalc.preprocess(path, data), data["X"][TEST])
    assert orbitalc.predict(path, data).classes == ("0", "1", "2")
    artifact = recover(path, tmp_path, changed(data, y=Y + 1), target="cpu")
    assert artifact.report["accuracy"]["source"] > 0.8
    assert not (artifact.path / "preprocess.c").exists()
    assert "90 of them trained" in " ".join(orbitalc.predict(artifact, data, split="all").notes)


def test_a_foreign_model_is_not_recovered_towards_the_wrong_class_order(foreign_model, tmp_path):
    path, data = foreign_model
    with pytest.raises(orbitalc.InputError, match="order left,right,feet, not feet,left,right"):
        recover(path, tmp_path, changed(data, y=NAMES))
    artifact = recover(path, tmp_path, changed(data, y=NAMES), classes=CLASSES)
    assert orbitalc.predict(artifact, data).classes == tuple(CLASSES)


@pytest.mark.parametrize("target", [None, "cpu", "onnx"])
def test_predict_prints_classes_and_scores(target, model, data, tmp_path, capsys):
    subject = orbitalc.compile(model, target=target, output=tmp_path).path if target else model.path
    rows = command(capsys, "predict", subject, "--data", data).rows
    expected = softmax(onnx_runtime(model.path, orbitalc.preprocess(model, data))[0], 1)
    scores = [[float(row[f"score_{name}"]) for name in CLASSES] for row in rows]
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert [row["class"] for row in rows] == [CLASSES[at] for at in expected.argmax(1)]
    assert [int(row["trial"]) for row in rows] == list(range(90, 120))


def test_electrode_order_does_not_change_predictions(model):
    turned = changed(STUDY, X=X[:, [2, 0, 1]], ch_names=np.array(ELECTRODES)[[2, 0, 1]])
    np.testing.assert_array_equal(
        orbitalc.predict(model, turned).scores, orbitalc.predict(model, STUDY).scores
    )


def test_class_names_stay_text_and_probabilities_stay_as_they_are(tmp_path, capsys):
    net = Net(6)
    net.add("Softmax", net.input)
    names = ["=1+1", "+a", "-b", "@c", '"d"\x1b', "-1"]
    words = ["--data", saved(tmp_path / "a.npz", {"X": np.eye(6)}), "--classes=" + ",".join(names)]
    rows = command(capsys, "predict", net.save(tmp_path / "a.onnx"), *words).rows
    assert [row["class"] for row in rows] == ["'=1+1", "'+a", "'-b", "'@c", '"d"\\x1b', "-1"]
    assert float(rows[0]["score_=1+1"]) == pytest.approx(np.e / (np.e + 5), abs=1e-5)


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
def test_a_single_score_stands_for_two_classes(ending, tmp_path):
    net = Net(1)
    net.add(ending, net.add("Mul", net.input, 2.0))
    result = orbitalc.predict(net.save(tmp_path / "a.onnx"), np.array([[-1.0], [0.2]]))
    assert result.labels.tolist() == ["0", "1"]
    np.testing.assert_allclose(result.scores, softmax([[0, -2], [0, 0.4]], 1), atol=1e-6)


@pytest.mark.parametrize("architecture", ["eegnet", "shallow"])
@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_every_output_scores_its_own_class(architecture, recipe, tmp_path):
    order = np.argsort((Y + 1) % 3 + 3 * TEST, kind="stable")  # training meets 2, then 0, then 1
    settings = {"recipe": recipe, "epochs": 25, "progress": False, "output": tmp_path / "a.onnx"}
    trained = orbitalc.train(architecture, changed(STUDY, X=X[order], y=Y[order]), **settings)
    assert np.mean(orbitalc.predict(trained, STUDY).labels == NAMES[TEST]) > 0.7


def test_simulated_data_is_labelled_everywhere(tmp_path, capsys):
    path, folder, few = tmp_path / "a.onnx", tmp_path / "a", ["--electrodes", "C3"]
    for words in (
        ["train", "eegnet", "--data", "sim", *few, "--epochs", 1, "-o", path],
        ["inspect", path],
        ["compile", path, "--target", "onnx", "-o", folder],
        ["verify", folder, "--data", "sim"],
        ["predict", folder, "--data", "sim"],
    ):
        done = command(capsys, *words)
        assert done.code == 0
        assert "simulated" in (done.stderr if words[0] == "predict" else done.stdout)
    assert all("simulated" in (folder / f"report.{kind}").read_text() for kind in ("json", "html"))


def imported_by(*words):
    script = "import sys, orbitalc.cli; orbitalc.cli.main(); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, *map(str, words)], text=True)
    return set(output.splitlines()[-1].split())


def test_commands_import_only_what_they_use(model, data, tmp_path):
    assert not imported_by("--help") & {"numpy", "onnx", "rich"}
    compiling = ["compile", model.path, "--target", "cpu", "--prune", 0.5, "-o", tmp_path]
    assert not imported_by(*compiling) & {"scipy", "mne", "moabb", "torch"}
    assert not imported_by(*compiling, "--data", data, "--recover", "none") & {"mne", "torch"}


def test_training_trials_are_recognised_after_filtering_to_the_models_band(model):
    sections = butter(4, (4, 38), "bandpass", fs=STUDY["sfreq"], output="sos")
    again = changed(STUDY, X=sosfiltfilt(sections, X[~TEST]), y=Y[~TEST], session=None)
    assert f"{len(X[~TEST])} of them trained" in " ".join(orbitalc.predict(model, again).notes)


def test_a_dead_electrode_is_named(model):
    notes = orbitalc.predict(model, changed(STUDY, X=X * np.array([[1], [0], [1]]))).notes
    assert "Electrode Cz is dead" in " ".join(notes)


def test_a_holdout_of_sorted_trials_has_every_class(tmp_path):
    order = np.argsort(Y, kind="stable")
    data = changed(STUDY, X=X[order], y=Y[order], session=None)
    test = train(tmp_path, data, holdout=0.25, epochs=1).report["splits"]["test"]
    assert (test["trials"], test["chance"]) == (30, pytest.approx(1 / 3))


@pytest.mark.parametrize("method", ["none", "clean"])
def test_an_imported_model_remembers_the_data_it_was_pruned_with(method, tmp_path):
    net = Net(3, 128)
    net.dense(net.add("Tanh", net.conv("x", 4, 3, 9)), 480, 3)
    artifact = recover(net.save(tmp_path / "net.onnx"), tmp_path, STUDY, recover=method)
    np.testing.assert_array_equal(orbitalc.preprocess(artifact, X), X)
    moved = changed(STUDY, X=X[:, ::-1] * 1e-6, unit="V", ch_names=ELECTRODES[::-1])
    before, after = (orbitalc.predict(artifact, data) for data in (STUDY, moved))
    np.testing.assert_allclose(after.scores, before.scores, atol=1e-5)
    assert list(after.classes) == CLASSES
