"""One small recording, written in each format that orbitalc reads."""

import struct

import numpy as np
import pytest

SFREQ, ELECTRODES = 100, ("C3", "C4")
ONSETS, CODES = np.array([100, 200, 300, 400]), [1, 2, 2, 1]
# In microvolts. Each sample holds its own number, so a trial shows where it was cut.
SIGNALS = np.array([np.arange(600), -np.arange(600)])
TRIALS = np.array([SIGNALS[:, onset : onset + 50] for onset in ONSETS]) * 1e-6


def write_edf(path):
    edfio = pytest.importorskip("edfio")
    is_bdf = path.suffix == ".bdf"
    file, signal = (edfio.Bdf, edfio.BdfSignal) if is_bdf else (edfio.Edf, edfio.EdfSignal)
    signals = [
        signal(row * 1.0, SFREQ, label=name, physical_dimension="uV")
        for row, name in zip(SIGNALS, ELECTRODES, strict=True)
    ]
    marks = zip(ONSETS / SFREQ, CODES, strict=True)
    file(signals, annotations=[edfio.EdfAnnotation(at, 0, str(x)) for at, x in marks]).write(path)


def write_gdf(path):
    """Version 1.25, with records of one second."""
    header = b"GDF 1.25" + b"X X".ljust(160) + b"2020010100000000" + struct.pack("<q", 768)
    header += bytes(44) + struct.pack("<q3I", 6, 1, 1, 2)
    header += b"".join(name.encode().ljust(16) for name in ELECTRODES) + b" " * 160
    header += b"uV".ljust(8) * 2 + struct.pack("<4d4q", *[-1000, -1000, 1000, 1000] * 2)
    header += b" " * 160 + struct.pack("<4i", SFREQ, SFREQ, 3, 3) + bytes(64)
    records = SIGNALS.reshape(2, 6, SFREQ).swapaxes(0, 1).astype("<i2").tobytes()
    events = struct.pack("<BHxI4I4H", 1, SFREQ, 4, *ONSETS + 1, *CODES)
    path.write_bytes(header + records + events)


def write_fif(path):
    mne = pytest.importorskip("mne")
    with mne.use_log_level("error"):
        raw = mne.io.RawArray(SIGNALS * 1e-6, mne.create_info(ELECTRODES, SFREQ, "eeg"))
        raw.set_annotations(mne.Annotations(ONSETS / SFREQ, 0, list(map(str, CODES))))
        if path.name.endswith("-epo.fif"):
            raw = mne.Epochs(raw, mne.events_from_annotations(raw)[0], None, 0, 0.49, None)
        raw.save(path)


def write_brainvision(path):
    data, markers = path.with_suffix(".eeg"), path.with_suffix(".vmrk")
    data.write_bytes(SIGNALS.T.astype("<i2").tobytes())
    common = f"Version 1.0\n[Common Infos]\nCodepage=UTF-8\nDataFile={data.name}\n"
    header = (
        f"Brain Vision Data Exchange Header File {common}MarkerFile={markers.name}\n"
        "DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels=2\n"
        "SamplingInterval=10000\n[Binary Infos]\nBinaryFormat=INT_16\n"
        "[Channel Infos]\nCh1=C3,,1,µV\nCh2=C4,,1,µV\n"
    )
    marks = [f"Mk{at + 1}=Stimulus,S  {x},{ONSETS[at] + 1},1,0\n" for at, x in enumerate(CODES)]
    start = f"Brain Vision Data Exchange Marker File, {common}[Marker Infos]\n"
    for file, text in ((path, header), (markers, start + "".join(marks))):
        file.write_text(text, "utf-8", newline="\r\n")


def write_eeglab(path):
    from scipy.io import savemat

    events = list(zip(map(str, CODES), ONSETS + 1.0, strict=True))
    fields = {
        "data": SIGNALS.astype(np.float32),
        "chanlocs": np.array([(name,) for name in ELECTRODES], [("labels", object)]),
        "event": np.array(events, [("type", object), ("latency", object)]),
    }
    savemat(
        path, fields | {"nbchan": 2.0, "pnts": 600.0, "trials": 1.0, "srate": 100.0, "xmin": 0.0}
    )


CUT = {"events": "1=left,2=right", "tmax": 0.5}
# Each file's writer, and the options that read it.
FORMATS = {
    "run.edf": (write_edf, CUT),
    "run.bdf": (write_edf, CUT),
    "run.gdf": (write_gdf, CUT),
    "run.fif": (write_fif, CUT),
    "run.fif.gz": (write_fif, CUT),
    "run-epo.fif": (write_fif, {"classes": "left,right"}),
    "run.vhdr": (write_brainvision, CUT | {"events": "Stimulus/S 1=left,Stimulus/S 2=right"}),
    "run.set": (write_eeglab, CUT),
}
