import numpy as np
import pytest
from scipy import signal

from orbitalc import InputError
from orbitalc.data import load_trials


@pytest.fixture(scope="module")
def sim():
    return load_trials("sim")


def power(signals, low, high):
    frequencies, spectrum = signal.welch(signals[..., 375:], 250, nperseg=250)
    return spectrum[..., (low <= frequencies) & (frequencies <= high)].mean(-1)


def test_it_has_the_shape_of_the_papers_data(sim):
    assert sim.signals.shape == (576, 22, 1125)
    assert sim.simulated
    assert "simulated" in sim.source
    for session in (sim.training, sim.test):
        assert np.unique(session.labels, return_counts=True)[1].tolist() == [72] * 4


def test_a_subject_is_repeatable_and_unlike_the_others(sim):
    assert np.corrcoef(sim.signals[0, 9], load_trials("sim:9").signals[0, 9])[0, 1] < 0.5
    np.testing.assert_array_equal(load_trials("sim:1").signals, sim.signals)


def test_it_resembles_motor_imagery(sim):
    c3, c1, c4, fz = (sim.signals[:, sim.electrodes.index(n)] for n in ("C3", "C1", "C4", "Fz"))
    assert power(fz, 2, 4).mean() > 5 * power(fz, 30, 40).mean()
    neighbour, opposite = np.corrcoef(np.diff([c3, c1, c4]).reshape(3, -1))[0, 1:]
    assert neighbour > opposite + 0.2
    for band in ((8, 13), (18, 26)):
        lateral = np.log(power(c3, *band) / power(c4, *band))
        left, right = (lateral[sim.labels == hand].mean() for hand in ("left_hand", "right_hand"))
        assert left > right + 0.1


@pytest.mark.parametrize("spec", ["sim:0", "sim:10", "sim:", "sim:one"])
def test_there_are_nine_subjects(spec):
    with pytest.raises(InputError, match="sim:1 to sim:9"):
        load_trials(spec)


def test_drift_changes_only_the_second_sessions_signals():
    usual, drifted = load_trials("sim:2"), load_trials("sim:2:0.5")
    np.testing.assert_array_equal(drifted.labels, usual.labels)
    np.testing.assert_array_equal(drifted.training.signals, usual.training.signals)
    likeness = np.corrcoef(drifted.test.signals[:9].ravel(), usual.test.signals[:9].ravel())[0, 1]
    assert 0.8 < likeness < 0.995
    for spec in ("sim:2:", "sim:2:-1", "sim:2:nan", "sim:2:9"):
        with pytest.raises(InputError, match="the drift is a number"):
            load_trials(spec)
