import os

import numpy as np
import pytest

from orbitalc import InputError
from orbitalc.data import Reading, load_trials
from tests.test_data_support import CLASSES, ELECTRODES, changed, saved, study

STUDY = study()
X, Y, TEST = STUDY["X"], STUDY["y"], STUDY["session"] == 1
NAMES = np.array(CLASSES)[Y]
SPLIT = {"X_train": X[~TEST], "y_train": Y[~TEST], "X_test": X[TEST], "y_test": Y[TEST]}

SAME_STUDY = {
    "plain": {},
    "two splits": {"X": None, "y": None, "session": None, **SPLIT},
    "labels from 1": {"y": Y + 1},
    "event codes": {"y": Y + 769},
    "float labels in a column": {"y": Y[:, None] * 1.0},
    "one-hot labels": {"y": np.eye(3)[Y]},
    "string labels": {"y": NAMES},
    "byte labels": {"y": NAMES.astype("S")},
    "padded labels": {"y": np.char.ljust(NAMES, 7)},
    "digits as text": {"y": Y.astype(str)},
    "sessions 2 and 10": {"session": np.where(TEST, 10, 2)},
    "sessions s2 and s10": {"session": np.where(TEST, "s10", "s2")},
    "sessions train and test": {"session": np.where(TEST, "test", "train")},
    "sessions T and E": {"session": np.where(TEST, "E", "T")},
    "sessions A01T and A01E": {"session": np.where(TEST, "A01E", "A01T")},
    "sessions train1 and test1": {"session": np.where(TEST, "test1", "train1")},
    "sessions by date": {"session": np.where(TEST, "01.03.2024", "28.02.2024")},
    "X beside X_test": {
        "session": None,
        "X": X[~TEST],
        "y": Y[~TEST],
        "X_test": X[TEST],
        "y_test": Y[TEST],
    },
    "labels beside y": {"labels": ["left", "right", "feet"]},
    "sessions of MOABB": {"session": np.where(TEST, "1test", "0train")},
    "other spellings": {"X": None, "x": X, "sfreq": None, "fs": [[128]], "unit": "µV"},
    "a pickle under another key": {"info": np.array({"subject": 1})},
    "big-endian columns": {"X": np.asfortranarray(X.astype(">f8"))},
    "an axis of size 1": {"X": X[:, None], "unit": "Microvolts"},
}


@pytest.mark.parametrize("form", SAME_STUDY)
def test_a_study_reads_alike_however_it_was_saved(form, tmp_path):
    trials = load_trials(saved(tmp_path / "study.npz", changed(STUDY, **SAME_STUDY[form])))
    np.testing.assert_array_equal(trials.as_electrodes_by_samples().signals, X)
    np.testing.assert_array_equal(trials.is_test, TEST)
    np.testing.assert_array_equal(trials.label_indices(CLASSES), Y)
    assert list(trials.used_names.values()) == CLASSES
    assert (trials.sfreq, trials.unit, trials.electrodes) == (128, "uV", tuple(ELECTRODES))


def with_nan():
    signals = X.astype(float)
    signals[7, 1, 5] = np.nan
    return signals


FAULTS = {
    "no array X": {"X": None},
    "trial 7 .* NaN": {"X": with_nan()},
    "real numbers": {"X": X * 1j},
    "holds no trials": {"X": X[:0], "y": Y[:0], "session": None, "class_names": None},
    "48 trials, but labels of shape": {"y": Y[:-1]},
    "label of trial 0 .* NaN": {"y": Y * np.nan},
    "47 sessions for 48 trials": {"session": TEST[1:]},
    "unknown class tongue": {"y": np.where(Y == 0, "tongue", NAMES)},
    "unknown class: its labels 0, 1, 2, 7": {"y": np.where(np.arange(48) == 3, 7, Y)},
    "count from 0 or from 1": {"y": Y.clip(1, 2)},
    "sampling rate must be above zero": {"sfreq": 0},
    "sfreq in .* one number": {"sfreq": "fast"},
    "no unit 'tesla'": {"unit": "tesla"},
    "only one of X_train and X_test": {**SPLIT, "y_test": None},
    "X_train has the shape": {**SPLIT, "X_test": X[TEST, :2]},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_trials(saved(tmp_path / "study.npz", changed(STUDY, **FAULTS[message])))


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_runs_no_code_from_the_file(tmp_path):
    labels = np.array([MakesFolder(tmp_path / "ran")] * len(Y))
    with pytest.raises(InputError, match=r"y in .* pickled"):
        load_trials(saved(tmp_path / "study.npz", changed(STUDY, y=labels)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_named(share, tmp_path):
    path = saved(tmp_path / "study.npz", STUDY)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"study\.npz cannot be read"):
        load_trials(path)


def test_arrays_take_their_facts_from_options():
    options = {"sfreq": 128, "unit": "mV", "classes": "left, right, feet"}
    trials = load_trials((X, list(Y + 1)), Reading.parse(options))
    np.testing.assert_array_equal(trials.label_indices(CLASSES), Y)
    assert (trials.sfreq, trials.unit, trials.is_test.any()) == (128, "mV", False)
    assert load_trials(X).labels is load_trials((X, None)).labels is None
    assert load_trials(list(X[:2])).signals.shape == (2, 3, 128)
    assert load_trials((X, NAMES.astype(object))).labels.tolist() == NAMES.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sfreq": 250}, "128 Hz, but --sfreq says 250"),
        ({"tmax": 2}, "already cut"),
        ({"electrodes": "C3,Oz"}, "lacks the electrode Oz"),
        ({"classes": "a,a,b"}, "distinct"),
        ({"rate": 250}, "no option 'rate'"),
    ],
)
def test_options_that_contradict_the_data_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_trials(STUDY, Reading.parse(options))


def test_each_file_of_a_list_is_a_session(tmp_path):
    first = changed(STUDY, X=X[~TEST], y=Y[~TEST], session=None)
    second = changed(first, X=X[TEST, ::-1] * 1e-6, y=Y[TEST], unit="V", ch_names=ELECTRODES[::-1])
    trials = load_trials([saved(tmp_path / "a.npz", first), saved(tmp_path / "b.npz", second)])
    np.testing.assert_allclose(trials.signals, X)
    np.testing.assert_array_equal(trials.is_test, TEST)
    np.testing.assert_array_equal(trials.label_indices(CLASSES), Y)
    with pytest.raises(InputError, match="differ in sampling rate"):
        load_trials([tmp_path / "a.npz", saved(tmp_path / "b.npz", changed(second, sfreq=160))])


def test_classes_cannot_rename_named_classes():
    with pytest.raises(InputError, match="unknown class"):
        load_trials(STUDY, Reading.parse({"classes": "Feet,Right,Left"}))


def test_sessions_must_start_alike(tmp_path):
    files = [saved(tmp_path / f"{tmin}.npz", changed(STUDY, tmin=tmin)) for tmin in (0, -1)]
    with pytest.raises(InputError, match="window's start"):
        load_trials(files)
