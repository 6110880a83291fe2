# %% [markdown]
# # From a braindecode model and MNE's Epochs to a faster decoder
#
# Needs the `train` and `eeg` extras, and braindecode. Run it as a script, or open it as a notebook
# in VS Code or with Jupytext. The first two cells stand in for your own epochs and model.

# %%
import mne
import numpy as np
import torch
from braindecode.models import EEGNet

import orbitalc

# Made-up motor imagery, in volts: the 10 Hz rhythm stays on the side of the imagined hand.
random, times = np.random.default_rng(0), np.arange(256) / 128
hands = random.integers(2, size=160)
signals = random.normal(0, 10e-6, (160, 3, 256))
phases = random.uniform(0, 7, (160, 1))
signals[range(160), 2 * hands] += 10e-6 * np.sin(20 * np.pi * times + phases)
events = np.column_stack([np.arange(160) * 256, np.zeros(160, int), hands])
info = mne.create_info(["C3", "Cz", "C4"], 128, "eeg")
epochs = mne.EpochsArray(signals, info, events, event_id={"left": 0, "right": 1})

# %%
# orbitalc gives your model the trials as they are, so scale the epochs themselves.
epochs.apply_function(lambda volts: volts * 1e6)
training, test = epochs[:120], epochs[120:]
X, y = torch.tensor(training.get_data()).float(), torch.tensor(training.events[:, 2])

torch.manual_seed(0)
model = EEGNet(n_chans=3, n_outputs=2, n_times=256)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for rows in torch.randint(len(X), (100, 16)):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
    optimizer.step()

# %%
# Of several sessions, the last only measures accuracy. Of an EEGClassifier, pass its `.module_`.
artifact = orbitalc.compile(
    model, X[:1], target="cpu", prune=0.25, data=[training, test], epochs=10
)
accuracy = artifact.report["accuracy"]
print(f"Test accuracy: {accuracy['source']:.0%} before pruning, {accuracy['recovered']:.0%} after.")
print(f"The report is {artifact.path / 'report.html'}.")

# %%
robustness = orbitalc.evaluate(artifact, test, eps=0.5)
print(f"With every sample off by up to 0.5 uV: {robustness['robust']:.0%}.")

# %%
predictions = orbitalc.predict(artifact, test)
run = orbitalc.load(artifact)  # for a live loop
scores = run(test.get_data())
print(predictions.labels[0], scores[0])
