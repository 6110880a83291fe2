"""The SPLR-ELM in software: its rule, its classifier, its file and its commands."""

import json

import joblib
import numpy as np
import onnx
import pytest
from sklearn.datasets import load_wine, make_moons
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import orbitalc
from benchmarks import splr_baselines
from orbitalc import InputError, SPLRClassifier
from orbitalc.export import to_onnx
from tests.splr_support import examples, plain_bits, plain_learning, random_elm
from tests.support import onnx_runtime
from tests.test_data_support import command, saved

FRAMES, LABELS = examples((12, 12), 3, 300)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(60))
def test_the_model_is_its_plain_definition(seed):
    elm, frames, labels = random_elm(seed)
    hidden = np.concatenate(list(elm.hidden(frames)))
    assert hidden[:3].tolist() == [plain_bits(elm, frame) for frame in frames[:3]]
    answers, weights, average = plain_learning(elm.settings, hidden, labels, elm.classes)
    assert elm.learn(frames, labels).tolist() == answers
    np.testing.assert_equal(
        elm.readout.state, {"weights": weights, "average": average, "learned": len(frames)}
    )
    (scores,) = onnx_runtime(to_onnx(elm.graph()), frames[:9].astype(np.float32))
    np.testing.assert_array_equal(scores, hidden[:9] @ average.T / 2**elm.settings.average_shift)


def test_the_papers_step_and_clip():
    model = SPLRClassifier(recipe="paper", epochs=1).fit(FRAMES, LABELS)
    settings = model.elm_.settings
    assert (settings.step, settings.limit, settings.lead, settings.units) == (3, 4096, 0, 1700)
    exact = SPLRClassifier(recipe="paper", epochs=1, fixed_point=False, eta=3 / 256)
    np.testing.assert_array_equal(
        exact.fit(FRAMES, LABELS).decision_function(FRAMES), model.decision_function(FRAMES)
    )


@parametrize_with_checks([SPLRClassifier(units=200)])
def test_it_is_a_scikit_learn_classifier(estimator, check):
    check(estimator)


@pytest.mark.parametrize("data", [load_wine(return_X_y=True), make_moons(400, random_state=0)])
def test_a_table_needs_no_scaling(data):
    assert cross_val_score(SPLRClassifier(), *data, cv=3).mean() > 0.9


@pytest.mark.parametrize("hidden", ["dense", "conv"])
@pytest.mark.parametrize("frames", [FRAMES / 1e9, FRAMES / 128 - 1, FRAMES * -90.0, FRAMES > 127])
def test_any_scale_is_learned(hidden, frames):
    file = orbitalc.train("splr-elm", (frames, LABELS), hidden=hidden, holdout=0.3, progress=False)
    assert file.report["splits"]["test"]["accuracy"] > 0.85


def test_a_table_of_counts_keeps_its_small_columns():
    table = np.random.default_rng(0).integers([3, 3, 3, 200], size=(300, 4))
    assert cross_val_score(SPLRClassifier(), table, table[:, 0] > 0, cv=3).mean() > 0.95


@pytest.mark.parametrize("labels", [LABELS.astype("U1"), LABELS > 0, LABELS * 2.0, LABELS - 1])
def test_labels_keep_their_type_in_a_file(labels):
    model = SPLRClassifier(units=50).fit(FRAMES, labels)
    loaded = SPLRClassifier.load(model.save("elm.onnx"))
    flat = FRAMES.reshape(-1, 144)
    np.testing.assert_array_equal(loaded.predict(FRAMES), model.predict(flat), strict=True)


def test_learning_goes_on_after_joblib_and_after_a_mistake():
    model = SPLRClassifier(recipe="paper", units=50)
    with pytest.raises(InputError, match="lacks the label 2"):
        model.partial_fit(FRAMES, LABELS, classes=[0, 1])
    joblib.dump(model.partial_fit(FRAMES[:9], LABELS[:9], classes=[0, 1, 2]), "elm.joblib")
    both = [one.partial_fit(FRAMES, LABELS) for one in (model, joblib.load("elm.joblib"))]
    np.testing.assert_array_equal(*(one.decision_function(FRAMES) for one in both))


@pytest.mark.parametrize("hidden", ["dense", "conv"])
def test_the_form_of_frames_and_labels_changes_nothing(hidden):
    def scores(frames, labels):
        return SPLRClassifier(hidden).fit(frames, labels).decision_function(frames)

    expected = scores(FRAMES, LABELS)
    np.testing.assert_array_equal(scores(FRAMES / 255, LABELS + 1), expected)
    np.testing.assert_array_equal(
        scores(FRAMES.reshape(-1, 144), np.array(list("abc"))[LABELS]), expected
    )
    np.testing.assert_array_equal(scores(FRAMES[..., None].astype(float), LABELS), expected)


@pytest.mark.parametrize("settings", [{}, {"hidden": "conv"}, {"fixed_point": False, "eta": 0.01}])
def test_learning_goes_on_from_a_file_in_pieces_of_any_size(settings):
    whole = SPLRClassifier(**settings).partial_fit(FRAMES[:100], LABELS[:100])
    resumed = SPLRClassifier.load(whole.save("elm.onnx"))
    whole.partial_fit(FRAMES[100:], LABELS[100:])
    for rows in np.split(np.arange(100, 300), [1, 2, 70]):
        resumed.partial_fit(FRAMES[rows], LABELS[rows])
    np.testing.assert_equal(resumed.elm_.readout.state, whole.elm_.readout.state)
    assert resumed.predict(FRAMES).tolist() == whole.predict(FRAMES).tolist()


@pytest.mark.parametrize("hidden", ["dense", "conv"])
def test_from_the_command_line_to_c(hidden, capsys):
    arrays = {"X_train": FRAMES[:200], "y_train": LABELS[:200]}
    saved("data.npz", arrays | {"X_test": FRAMES[190:], "y_test": LABELS[190:]})
    train = "train", "splr-elm", "--data", "data.npz", "--hidden", hidden, "-o", "elm.onnx"
    report = json.loads(command(capsys, *train, "--set", "margin=1.5", "--json").stdout)
    assert "binary units" in command(capsys, *train, "--set", "margin=3/2").stdout
    model = SPLRClassifier(hidden, margin=1.5).fit(FRAMES[:200], LABELS[:200])
    assert report["splits"]["test"]["trials"] == 100  # ten of them trained it
    assert report["splits"]["test"]["accuracy"] == model.score(FRAMES[200:], LABELS[200:]) > 0.8
    run = orbitalc.load(orbitalc.compile("elm.onnx", target="cpu"))
    np.testing.assert_array_equal(run(FRAMES), model.decision_function(FRAMES))
    answers = orbitalc.predict("build/elm-cpu", "data.npz").labels
    assert answers.astype(int).tolist() == model.predict(FRAMES[190:]).tolist()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unit_count": 5}, "no setting 'unit_count'"),
        ({"hidden": "sparse"}, "no hidden layer 'sparse'"),
        ({"units": 0}, "units must be a whole number from 1"),
        ({"eta": 1e-4}, "rounds to 0"),
        ({"margin": float("nan")}, "margin must be a number"),
        ({"average_period": 48}, "power of two"),
        ({"hidden": "conv", "window": 12}, "too small"),
        ({"hidden": "conv", "filters": 4096, "pool": 1}, "the limit is 65,536"),
        ({"filters": 10}, "no effect without --hidden conv"),
        ({"band": (4, 38)}, "as they are"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        orbitalc.train("splr-elm", (FRAMES, LABELS), progress=False, **settings)


def test_what_would_give_a_wrong_result_is_refused():
    model = SPLRClassifier(units=50).fit(FRAMES, LABELS)
    file = model.save("elm.onnx")
    for wrong, message in [
        (lambda: model.predict(FRAMES / 255), "scale"),
        (lambda: orbitalc.predict(file, (FRAMES / 255, LABELS)), "scale"),
        (lambda: model.predict(FRAMES[:1] / 255), "scale"),
        (lambda: model.partial_fit(FRAMES, LABELS + 1), "no class '3'.*give all classes"),
        (lambda: orbitalc.compile(file, target="cpu", prune=0.5), "fewer units"),
        (lambda: orbitalc.attack(file, FRAMES, LABELS, eps=9), "gradient is zero"),
        (lambda: model.set_params(eta=0.5).partial_fit(FRAMES, LABELS), "settings changed"),
    ]:
        with pytest.raises(InputError, match=message):
            wrong()


@pytest.mark.parametrize(
    "damage",
    [
        {"thresholds": ["1); $finish; //"]},
        {"thresholds": [1]},
        {"pattern": [0, 1]},
        {"weights": "AAAA"},
        {"shape": [0]},
        {"settings": {"units": "50"}},
        {"version": 2},
    ],
)
def test_damaged_metadata_is_refused(damage):
    model = onnx.load(SPLRClassifier(units=50).fit(FRAMES, LABELS).save("elm.onnx").path)
    (entry,) = (entry for entry in model.metadata_props if entry.key == "orbitalc.splr")
    entry.value = json.dumps(json.loads(entry.value) | damage)
    onnx.save(model, "elm.onnx")
    with pytest.raises(orbitalc.ModelError, match=r"damaged|upgrade"):
        SPLRClassifier.load("elm.onnx")


@pytest.mark.parametrize(
    ("name", "settings", "tested", "least"),
    [
        ("mnist", {"recipe": "paper"}, 1000, 0.85),
        ("fashion_mnist", {"recipe": "paper"}, 1000, 0.76),
        ("mnist", {"epochs": 1}, 10_000, 0.89),
        ("mnist", {"epochs": 1, "hidden": "conv"}, 10_000, 0.95),
        ("fashion_mnist", {"epochs": 1, "hidden": "conv"}, 2000, 0.83),
    ],
)
def test_accuracy_on_real_images(shared, name, settings, tested, least):
    file = dict(np.load(shared / f"data/vision/{name}.npz"))
    training = file["X_train"][:5000], file["y_train"][:5000]
    models = (SPLRClassifier(random_state=seed, **settings).fit(*training) for seed in range(3))
    test = file["X_test"][:tested], file["y_test"][:tested]
    assert np.mean([model.score(*test) for model in models]) >= least


def test_the_baselines_learn():
    model = SPLRClassifier(units=60).fit(FRAMES, LABELS)
    hidden, targets = next(model.elm_.hidden(FRAMES[:250])), np.eye(3)[LABELS[:250]]
    ridge = Ridge(splr_baselines.RIDGE, fit_intercept=False).fit(hidden * 1.0, targets).coef_.T
    np.testing.assert_allclose(splr_baselines.closed_form(hidden, targets), ridge, atol=1e-9)
    for chunk in (1, 64):
        np.testing.assert_allclose(splr_baselines.os_elm(hidden, targets, chunk), ridge, atol=1e-5)
    answers = (hidden @ splr_baselines.predictive_rule(hidden, targets)).argmax(1)
    assert np.mean(answers == LABELS[:250]) > 0.9
