"""MOABB's real loader, on made-up files in a private cache and with no network."""

import socket
from importlib.util import find_spec

import numpy as np
import pytest
from scipy import signal
from scipy.io import savemat

from orbitalc import InputError
from orbitalc.data import Reading, load_trials, prepare_training
from orbitalc.training import get_recipe

pytestmark = pytest.mark.skipif(not find_spec("moabb"), reason="needs the eeg extra")

CLASSES = ["left_hand", "right_hand", "feet", "tongue"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    def no_network(*_, **__):
        raise OSError("this test has no network")

    for name in ("connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, no_network)
    monkeypatch.setattr(socket, "getaddrinfo", no_network)
    for name in ("HOME", "_MNE_FAKE_HOME_DIR", "MNE_DATA", "MNE_DATASETS_BNCI_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    # Its other provider retries for half a minute.
    monkeypatch.setenv("MOABB_DOWNLOAD_PROVIDER", "upstream")
    return tmp_path / "MNE-bnci-data/~bci/database/001-2014"


def write_session(path, runs, trials, seed):
    """Returns the last run."""
    random, made = np.random.default_rng(seed), np.empty((1, runs), object)
    for at in range(runs):
        made[0, at] = {
            "X": random.normal(0, 10, (1500 * trials + 500, 25)).astype(np.float32),
            "trial": 251 + 1500 * np.arange(trials),
            "y": 1 + random.permutation(trials) % 4,
            "fs": 250,
            "classes": np.array([name.replace("_", " ") for name in CLASSES], object),
            "artifacts": np.zeros(trials),
            "gender": "female",
            "age": 22,
        }
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, {"data": made})
    return made[0, -1]


def test_the_papers_protocol(cache, capsys):
    write_session(cache / "A03T.mat", 6, 48, seed=0)
    run = write_session(cache / "A03E.mat", 6, 48, seed=1)
    trials = load_trials("moabb:BNCI2014_001:3")
    assert not capsys.readouterr().out
    assert trials.signals.shape == (576, 22, 1125)
    assert trials.is_test.tolist() == [False] * 288 + [True] * 288
    assert (trials.sfreq, trials.unit, trials.band, trials.tmin) == (250, "uV", (4, 38), -0.5)
    np.testing.assert_array_equal(trials.label_indices(CLASSES)[-48:], run["y"] - 1)

    # From 1.5 s to 6 s after the start of a trial, filtered over the whole run.
    band_pass = signal.butter(4, (4, 38), "bandpass", fs=250, output="sos")
    filtered, start = signal.sosfiltfilt(band_pass, run["X"].T[:22]), run["trial"][20] - 1
    np.testing.assert_allclose(
        trials.signals[-28], filtered[:, start + 375 : start + 1500], atol=1e-3
    )

    recipe = get_recipe("paper")
    prepared = prepare_training(trials, recipe.band(250))
    assert prepared.classes == tuple(CLASSES)
    assert recipe.validation_mask(prepared.labels, 0).sum() == 58
    once = trials.signals[:288] / trials.signals[:288].std((0, 2), keepdims=True)
    np.testing.assert_allclose(prepared.inputs[:8], once[:8], atol=5e-3)


def test_a_full_cache_needs_no_network(cache, monkeypatch):
    monkeypatch.delenv("MOABB_DOWNLOAD_PROVIDER")
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it asked the network"))
    for session in "TE":
        write_session(cache / f"A01{session}.mat", 1, 4, seed=0)
    assert len(load_trials("moabb:BNCI2014_001:1")) == 8


def test_events_and_window_can_be_chosen(cache):
    for session in "TE":
        write_session(cache / f"A01{session}.mat", 1, 8, seed=0)
    reading = Reading.parse({"events": "feet,tongue", "tmin": 0.5, "tmax": 2.5})
    trials = load_trials("moabb:BNCI2014_001:1", reading)
    assert trials.signals.shape == (8, 22, 500)
    assert list(trials.used_names) == ["feet", "tongue"]


def test_offline_it_says_what_to_put_where(cache):
    write_session(cache / "A02T.mat", 1, 4, seed=0)
    with pytest.raises(InputError, match=r"missing A02E\.mat, ") as raised:
        load_trials("moabb:BNCI2014_001:2")
    assert str(cache) in str(raised.value)


def test_a_damaged_file_is_named(cache):
    for session in "TE":
        write_session(cache / f"A02{session}.mat", 1, 4, seed=0)
    (cache / "A02E.mat").write_bytes((cache / "A02E.mat").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"A02E\.mat .* damaged"):
        load_trials("moabb:BNCI2014_001:2")


def test_another_set_offline_says_where_it_goes(tmp_path):
    with pytest.raises(InputError, match="subject 1 of BNCI2014_009") as raised:
        load_trials("moabb:BNCI2014_009:1")
    assert str(tmp_path) in str(raised.value)


@pytest.mark.parametrize("paradigm", ["imagery", "ssvep", "p300", "cvep"])
def test_every_paradigm_loads(paradigm, monkeypatch):
    from moabb.datasets import fake, utils

    events = {"p300": ("Target", "NonTarget"), "ssvep": ("13", "15"), "cvep": ("0.0", "1.0")}

    def Made():
        names = events.get(paradigm, ("left_hand", "feet"))
        return fake.FakeDataset(names, n_runs=1, n_subjects=1, paradigm=paradigm, n_events=8)

    monkeypatch.setattr(utils, "dataset_list", [Made])
    trials = load_trials("moabb:Made:1")
    assert trials.is_test.mean() == 0.5
    assert len(trials.used_names) == 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("moabb:BNCI2014_001", "a set and a subject"),
        ("moabb:BNCI2014001:1", "did you mean .*BNCI2014_001"),
        ("moabb:BNCI2014_001:10", "has the subjects 1, 2"),
    ],
)
def test_a_wrong_name_is_explained(spec, message):
    with pytest.raises(InputError, match=message):
        load_trials(spec)
