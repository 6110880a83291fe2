import numpy as np
import pytest

from orbitalc import InputError
from orbitalc.data import Reading, load_trials

mne = pytest.importorskip("mne")

ONSETS = 200 + 300 * np.arange(6)
CODES = np.array([1, 2, 3, 2, 1, 3])
# Each sample holds its own number, so a trial shows where it was cut.
RAMP = np.arange(2000) * 1e-6
CUT = {"events": "1=left,2=right", "tmin": -0.5, "tmax": 1.0}


@pytest.fixture(autouse=True)
def quiet_mne():
    with mne.use_log_level("error"):
        yield


def recording(first_samp=0, annotated=True, stimulus=False):
    trigger = np.zeros(len(RAMP))
    trigger[ONSETS] = CODES * stimulus
    names, types = ["C3", "C4", "EOG-left", "STI 014"], ["eeg", "eeg", "eeg", "stim"]
    signals = [RAMP, -RAMP, RAMP / 2, trigger]
    raw = mne.io.RawArray(signals, mne.create_info(names, 100, types), first_samp)
    if annotated:
        raw.set_annotations(mne.Annotations(ONSETS / 100, 0, CODES.astype(str)))
    return raw


def read(data, **options):
    return load_trials(data, Reading.parse(options))


def assert_cut_at_the_events(trials):
    expected = ONSETS[CODES < 3, None] + np.arange(-50, 100)
    np.testing.assert_allclose(trials.signals[:, 0] * 1e6, expected, atol=0.1)
    assert trials.label_indices(["left", "right"]).tolist() == [0, 1, 1, 0]
    assert (trials.electrodes, trials.sfreq) == (("C3", "C4"), 100)
    assert (trials.unit, trials.tmin) == ("V", -0.5)


@pytest.mark.parametrize("first_samp", [0, 1234])
@pytest.mark.parametrize(("annotated", "stimulus"), [(True, False), (False, True), (True, True)])
def test_fif_is_cut_at_annotations_or_triggers(first_samp, annotated, stimulus, tmp_path):
    recording(first_samp, annotated, stimulus).save(tmp_path / "run.fif")
    assert_cut_at_the_events(read(tmp_path / "run.fif", **CUT))


@pytest.mark.parametrize("name", ["run-eve.fif", "run.eve"])
def test_events_may_come_from_their_own_file(name, tmp_path):
    mne.write_events(tmp_path / name, np.column_stack([ONSETS + 77, 0 * CODES, CODES]))
    raw, events = recording(77, annotated=False), [tmp_path / name, "1=left", "2=right"]
    assert_cut_at_the_events(read(raw, **CUT | {"events": events}))
    assert len(read(raw, **CUT | {"events": tmp_path / name})) == 6


def test_edf_is_cut_and_nothing_reaches_stdout(tmp_path, capsys):
    pytest.importorskip("edfio")
    recording().drop_channels("STI 014").export(tmp_path / "run.edf")
    path = (tmp_path / "run.edf").rename(tmp_path / "Run 1.EDF")
    with mne.use_log_level("info"):
        assert_cut_at_the_events(read(path, **CUT))
    assert not capsys.readouterr().out


@pytest.mark.parametrize("events", [{1: "left", 2: "right"}, {"left": 1, "right": 2}])
def test_events_may_be_a_mapping_either_way_round(events):
    assert_cut_at_the_events(read(recording(), **CUT | {"events": events}))


def test_epochs_read_like_their_recording(tmp_path):
    events = np.column_stack([ONSETS, 0 * CODES, CODES])
    epochs = mne.Epochs(recording(), events, {"left": 1, "right": 2}, -0.5, 0.99, baseline=None)
    assert_cut_at_the_events(read(epochs))
    epochs.save(tmp_path / "run-epo.fif")
    assert_cut_at_the_events(read(tmp_path / "run-epo.fif"))
    assert read([epochs, epochs]).is_test.tolist() == [False] * 4 + [True] * 4


def test_mne_says_what_is_filtered_and_what_is_bad():
    raw = recording().filter(4, 38, method="iir")
    raw.info["bads"] = ["C4"]
    raw.annotations.append(4.9, 0.3, "BAD_movement")
    trials = read(raw, **CUT)
    assert (trials.band, trials.electrodes) == ((4, 38), ("C3",))
    assert trials.label_indices(["left", "right"]).tolist() == [0, 1, 0]
    assert "Left out 1 of 4 trials" in trials.notes[-1]


def test_microvolts_that_mne_calls_volts_have_no_unit():
    signals = np.random.default_rng(0).normal(0, 10, (4, 2, 50))
    assert read(mne.EpochsArray(signals, mne.create_info(2, 100))).unit is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"events": None}, r"choose the events .* 1 \(2 times\), 2 \(2 times\), 3"),
        ({"events": "1,9"}, "no event '9'"),
        ({"events": "missing-eve.fif"}, r"missing-eve\.fif"),
        ({"tmax": None}, "give --tmax"),
        ({"tmax": -1}, "must come after --tmin"),
        ({"tmax": 4000}, "in seconds"),
    ],
)
def test_a_wrong_cut_is_named(options, message):
    with pytest.raises(InputError, match=message):
        read(recording(), **CUT | options)


@pytest.mark.parametrize("name", ["a.edf", "a.gdf", "a.fif", "a.pkl", "a-eve.fif"])
def test_a_file_that_is_no_recording_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"not a recording" * 50)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name, **CUT)


def test_a_trigger_that_is_typed_as_eeg_is_no_electrode():
    raw = recording(stimulus=True).set_channel_types({"STI 014": "eeg"}, on_unit_change="ignore")
    trials = read(raw, **CUT)
    assert_cut_at_the_events(trials)
    assert "STI 014" in trials.notes[0]


def test_two_copies_of_an_event_a_sample_apart_are_one():
    raw = recording(stimulus=True)
    raw.set_annotations(mne.Annotations((ONSETS + 1) / 100, 0, CODES.astype(str)))
    assert_cut_at_the_events(read(raw, **CUT))


def test_samples_that_mne_converted_stay_in_volts():
    assert read(recording(), unit="uV", **CUT).unit == "V"
