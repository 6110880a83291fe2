import ctypes
import json
import subprocess

import numpy as np
import pytest
from scipy import signal

from orbitalc import InputError, ModelError
from orbitalc.data import Preprocessing, Provenance, load_trials, prepare_training
from orbitalc.targets.cpu.preprocessing import write_preprocessing
from tests.test_data_support import ELECTRODES, changed, study

STUDY = study()
X, TEST = STUDY["X"], STUDY["session"] == 1


def fitted(band=(4, 38), **changes):
    return prepare_training(load_trials(changed(STUDY, **changes)), band)


def applied(steps, **changes):
    return steps.apply(load_trials(changed(STUDY, **changes)))


def by_scipy(signals, edges=(4, 38), kind="bandpass"):
    filtered = signals.astype(float)
    if edges:
        filtered = signal.sosfiltfilt(signal.butter(4, edges, kind, fs=128, output="sos"), filtered)
    training = filtered[~TEST]
    return (filtered - training.mean((0, 2), keepdims=True)) / training.std((0, 2), keepdims=True)


def test_one_unit_is_one_deviation_of_the_filtered_training_trials():
    prepared = fitted()
    np.testing.assert_allclose(applied(prepared.preprocessing), by_scipy(X), atol=1e-6)
    np.testing.assert_allclose(prepared.inputs, by_scipy(X)[~TEST], atol=1e-6)


@pytest.mark.parametrize(
    ("done", "edges", "kind"),
    [
        ((4, 38), None, None),
        ((8, 30), None, None),
        ((4, 60), 38, "lowpass"),
        ((0.5, 38), 4, "highpass"),
        ((0.5, 60), (4, 38), "bandpass"),
    ],
)
def test_an_edge_that_the_source_has_filtered_is_not_filtered_again(done, edges, kind):
    trials = load_trials(changed(STUDY, band=done))
    steps = prepare_training(trials, (4, 38)).preprocessing
    np.testing.assert_allclose(steps.apply(trials), by_scipy(X, edges, kind), atol=1e-6)
    assert steps.band == (max(4, done[0]), min(38, done[1]))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("factor", "unit"), [(1, "uV"), (1e-3, "mV"), (1e-6, "V"), (1e-6, None)])
def test_training_inputs_are_bit_identical_in_any_unit(factor, unit, dtype):
    other = fitted(X=(X * factor).astype(dtype), unit=unit)
    np.testing.assert_array_equal(other.inputs, fitted().inputs)


def test_rounding_for_training_loses_next_to_nothing():
    signals = X + np.random.default_rng(0).uniform(size=X.shape) + 3e4
    in_volts = fitted(X=signals * 1e-6, unit="V").inputs
    np.testing.assert_array_equal(in_volts, fitted(X=signals).inputs)
    np.testing.assert_allclose(in_volts, by_scipy(signals)[~TEST], atol=5e-3)


def test_units_are_converted_and_electrodes_found_by_name():
    steps = fitted().preprocessing
    extra = np.concatenate([X[:, ::-1], X[:, :1]], 1) * 1e-6
    other = applied(steps, X=extra, unit="V", ch_names=["C4..", "EEG CZ", "c3", "Oz"])
    np.testing.assert_allclose(other, applied(steps), atol=1e-6)


@pytest.mark.parametrize("level", [0, 32767, 0.1])
def test_an_electrode_that_was_flat_in_training_stays_silent(level):
    signals = X.astype(float)
    signals[~TEST, 1] = level
    prepared = fitted(X=signals)
    for inputs in (prepared.inputs, applied(prepared.preprocessing, X=signals)[~TEST]):
        np.testing.assert_allclose(inputs[:, ::2], by_scipy(X)[~TEST, ::2], atol=1e-6)
    assert not prepared.inputs[:, 1].any()
    assert not applied(prepared.preprocessing)[:, 1].any()


def test_one_huge_artefact_is_not_taken_for_a_wrong_unit():
    signals = X.astype(float)
    signals[0] *= 1e4
    assert np.isfinite(applied(fitted(X=signals).preprocessing)).all()
    assert np.isfinite(applied(fitted().preprocessing, X=signals)).all()


MISFITS = {
    "scale .* is 1e-06 times .* give the data's unit": {"X": X * 1e-6, "unit": None},
    "scale .* if its unit is not mV": {"unit": "mV"},
    "sampling rate of 256 Hz, but the model was trained at 128": {"sfreq": 256},
    "3 electrodes x 128 samples, but": {"X": X[..., :100]},
    r"has the shape \(48, 128, 3\)": {"X": X.swapaxes(1, 2), "ch_names": None},
    "lacks the electrode C4": {"ch_names": ["C3", "Cz", "Oz"]},
    "already filtered to 8 to 13 Hz": {"band": (8, 13)},
    "start 0.5 s after their event, but .* at 0 s": {"tmin": 0.5},
    "is flat": {"X": X * 0},
    "one trial": {"X": X[0], "y": None, "session": None},
}


@pytest.mark.parametrize("message", MISFITS)
def test_trials_unlike_those_of_training_are_refused(message):
    with pytest.raises(InputError, match=message):
        applied(fitted(tmin=0).preprocessing, **MISFITS[message])


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("swap the last two axes", {"X": X.swapaxes(1, 2), "ch_names": None}),
        ("names 3 electrodes", {"X": X.swapaxes(1, 2)}),
        ("at least 2 classes", {"y": TEST, "class_names": None}),
        ("several trials each", {"y": np.linspace(0, 1, len(X)), "class_names": None}),
        ("has no labels", {"y": None}),
        ("every electrode .* is flat", {"X": X * 0 + 5}),
        ("give --sfreq", {"sfreq": None}),
        ("half the sampling rate", {"sfreq": 64}),
    ],
)
def test_trials_that_cannot_train_are_refused(message, changes):
    with pytest.raises(InputError, match=message):
        fitted(**changes)


@pytest.fixture(scope="module")
def provenance():
    prepared = fitted()
    remembered = Provenance(prepared.preprocessing, prepared.classes, prepared.class_names)
    return remembered.remembering(prepared.inputs, np.arange(len(prepared.inputs)) < 5)


def test_metadata_gives_back_the_same_preprocessing(provenance):
    restored = Provenance.from_metadata(provenance.to_metadata())
    assert restored.to_metadata() == provenance.to_metadata()
    np.testing.assert_array_equal(
        applied(restored.preprocessing), applied(provenance.preprocessing)
    )


def test_trials_are_recognised_after_shuffling_and_storing_again(provenance):
    order = np.random.default_rng(0).permutation(len(X))
    stored = (X[order, ::-1] * 0.37).astype(np.float16)
    inputs = applied(provenance.preprocessing, X=stored, ch_names=ELECTRODES[::-1])
    fitting, validating = provenance.recognise(inputs)
    np.testing.assert_array_equal(validating, order < 5)
    np.testing.assert_array_equal(fitting, (order >= 5) & ~TEST[order])


def test_other_trials_with_the_same_strong_response_are_not_mistaken():
    random = np.random.default_rng(0)
    inputs = 5 * random.normal(size=(3, 128)) + random.normal(size=(400, 3, 128))
    seen = Provenance().remembering(inputs[:200], np.zeros(200, bool))
    assert seen.recognise(inputs)[0].tolist() == [True] * 200 + [False] * 200


@pytest.mark.parametrize(
    "damage",
    [
        {"gain": [1, 2]},
        {"mean": [0, 0, float("nan")]},
        {"samples": "many"},
        {"unit": "*/ int x; /*"},
        {"filter": {"sections": [[1, 0, 0, 1, 0, 2]], "padding": 3}},
        {"filter": {"sections": [[1, 0, 0, 1, 0, 0]], "padding": 128}},
    ],
)
def test_damaged_metadata_is_refused(provenance, damage):
    ((key, text),) = provenance.to_metadata().items()
    record = json.loads(text)
    record["preprocessing"] |= damage
    with pytest.raises(ModelError, match="damaged"):
        Provenance.from_metadata({key: json.dumps(record)})
    with pytest.raises(ModelError, match="upgrade orbitalc"):
        Provenance.from_metadata({key: '{"version": 2}'})


@pytest.mark.parametrize(
    ("band", "edges", "kind"),
    [((4, 38), (4, 38), "bandpass"), ((0, 20), 20, "lowpass"), (None, None, None)],
)
def test_the_c_function_matches_scipy(band, edges, kind, tmp_path):
    signals = X + np.float32(3e4)  # an offset as large as a DC amplifier's
    names = ["C3 */ oops", "Cz\\", "C4 µ??/"]
    training = load_trials(changed(STUDY, X=signals, ch_names=names)).training
    write_preprocessing(Preprocessing.fit(training, band), tmp_path, "net")
    strict = ["-std=c99", "-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    standalone = ["-ffreestanding", "-nostdlib", "-shared", "-fPIC"]
    library = tmp_path / "preprocess.so"
    subprocess.run(
        ["cc", *strict, *standalone, tmp_path / "preprocess.c", "-o", library], check=True
    )
    assert not subprocess.check_output(["nm", "-u", library])

    inputs, workspace = signals.copy(), np.full(128 + 2 * 27 + 1, np.nan)
    pointer = inputs.ctypes.data_as(ctypes.c_void_p)
    ctypes.CDLL(str(library)).net_preprocess(
        pointer, pointer, ctypes.c_size_t(len(X)), workspace.ctypes.data_as(ctypes.c_void_p)
    )
    np.testing.assert_allclose(inputs, by_scipy(signals, edges, kind), atol=1e-6)
    assert np.isnan(workspace[-1])
