import tracemalloc

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt
from scipy.stats import zscore

from orbitalc.data import Preprocessing, load_trials
from orbitalc.data.rows import chunks, deviations_in_time, finite_rows, rows_of


@pytest.mark.parametrize(
    ("rows", "is_view"),
    [
        (np.arange(6) >= 3, True),
        (np.arange(6), True),
        (np.array([-2, -1]), True),
        (np.arange(6) % 2 == 0, False),
        (np.array([1, 3, 2, 4]), False),
        (np.array([-1, 0]), False),
        (np.zeros(6, bool), False),
    ],
)
def test_neighbouring_rows_are_not_copied(rows, is_view):
    array = np.arange(24).reshape(6, 4)
    np.testing.assert_array_equal(rows_of(array, rows), array[rows])
    assert np.shares_memory(rows_of(array, rows), array) == is_view


@pytest.mark.parametrize("shape", [(0, 3, 5), (70, 8, 1000), (2, 300, 1000)])
def test_chunks_give_what_the_whole_array_does(shape):
    trials = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_array_equal(np.concatenate(chunks(trials)), trials)
    np.testing.assert_array_equal(deviations_in_time(trials), trials.std(2))
    trials[-1:, 0, 0] = np.nan
    np.testing.assert_array_equal(finite_rows(trials), np.isfinite(trials).all((1, 2)))


def test_threads_filter_each_trial_into_its_own_row():
    signals = np.random.default_rng(0).standard_normal((70, 8, 1000)) * np.arange(1, 9)[:, None]
    trials = load_trials({"X": signals, "sfreq": 250})
    filtered = sosfiltfilt(butter(4, (4, 38), "bandpass", fs=250, output="sos"), signals)
    expected = zscore(filtered, axis=(0, 2))
    np.testing.assert_allclose(
        Preprocessing.fit(trials, (4, 38)).apply(trials), expected, atol=1e-5
    )


def test_preprocessing_needs_little_beyond_its_result(monkeypatch):
    monkeypatch.setattr("orbitalc.data.rows.thread_count", lambda _: 2)
    signals = np.random.default_rng(0).standard_normal((400, 32, 1000), np.float32)
    trials = load_trials({"X": signals, "ch_names": [f"E{at}" for at in range(32)]})
    steps = Preprocessing.fit(trials, None)
    tracemalloc.start()
    try:
        steps.odd_electrodes(steps.apply(trials.training))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * signals.nbytes
