"""Small subjects and study files."""

import json

import numpy as np

from tests.support import signed_trials

SFREQ, TRAINING, TEST = 64, 80, 24


def subject_arrays(seed):
    """Two classes, each with a rhythm of its own on one of three electrodes."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(TRAINING + TEST) % 2)
    trials = signed_trials((3, SFREQ), len(labels), seed)
    phases = random.uniform(0, 2 * np.pi, (len(labels), 1))
    cycles = np.where(labels, 18, 9)[:, None] * np.arange(SFREQ) / SFREQ
    trials[np.arange(len(labels)), labels] += 3 * np.sin(2 * np.pi * cycles + phases)
    session = (np.arange(len(labels)) >= TRAINING).astype(int)
    return {"X": trials, "y": labels, "sfreq": SFREQ, "session": session}


def with_shuffled_test_labels(arrays):
    labels = arrays["y"].copy()
    np.random.default_rng(0).shuffle(labels[TRAINING:])
    return arrays | {"y": labels}


def write_study(folder, subjects=(1, 2), name="toy", **settings):
    """Also writes the data of subjects 1 and 2, unless it is there."""
    folder.mkdir(exist_ok=True)
    for subject in (1, 2):
        if not (path := folder / f"s{subject:02}.npz").exists():
            np.savez(path, **subject_arrays(subject))
    usual = {"recipes": ["paper"], "seeds": [0, 1], "epochs": 50, "recovery_epochs": 1}
    usual |= {"reductions": [0.25], "eps": 0.02, "sweep": [0.01]}
    lines = [f"{key} = {json.dumps(value)}" for key, value in (usual | settings).items()]
    lines += ["[[datasets]]", f"name = {json.dumps(name)}", 'data = "s{subject:02}.npz"']
    path = folder / "study.toml"
    path.write_text("\n".join([*lines, f"subjects = {list(subjects)}"]))
    return path
