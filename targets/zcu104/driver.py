"""Runs an SPLR core or a decoder, on the board or in a simulator.

This file is copied to the board. It needs only Python 3.8 and NumPy, and there, pynq.

    core = Core.on_board()
    core.partial_fit(frames, labels)
    answers = core.predict(frames)
    core.save("learned.npz")

    answers = Decoder.on_board().predict(trials)
"""

from __future__ import annotations

import os
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

LAYOUT_FILE, WEIGHTS_FILE = "layout.npz", "weights.npz"
ID, MODE, COMMAND, LEARNED, AVERAGE, WEIGHT = range(0x00, 0x18, 4)
COUNTERS = {"learned": LEARNED, "frames": 0x18, "updates": 0x1C, "mistakes": 0x20, "short": 0x24}
REWIND, RESTART, CLEAR = 0, 1, 2
# In a decoder's status word. Each bit below it is a layer's flag.
SHORT_BIT = 31
_ANSWER_MASK, _FLAGGED, _WORD_BYTES = 0xFFFF, 1 << 18, 4
_ANOTHER_MODEL = "the bitstream was built for another model; run build.tcl again"
_FEWEST_VALUES, _WILD_SCALE = 64, 80
# Weights that a loaded artifact saved also hold a digest of each frame that taught them.
SEEN = "seen"
_BANKS = {"average": AVERAGE, "weights": WEIGHT}


class SaturationWarning(RuntimeWarning):
    """A trial was too large for a fixed-point format, and was clipped to it."""


class _Chip:
    """`bus` has `exchange`, `restart` and `most_bytes`. Use it from one thread."""

    def __init__(self, bus: Any, layout: Mapping[str, np.ndarray]) -> None:
        self.bus, self.layout = bus, dict(layout)
        self.classes, self.identity = self.layout["classes"], int(self.layout["identity"])
        self._is_out_of_step = False

    def _exchange(self, data: np.ndarray, labels: np.ndarray | None, words: int) -> np.ndarray:
        if self._is_out_of_step:
            raise RuntimeError(
                "the decoder holds part of an interrupted trial; save any weights, and call "
                "on_board again"
            )
        results = np.empty((len(data), words), np.int32)
        batch = max(self.bus.most_bytes // max(data.shape[1], words * _WORD_BYTES), 1)
        try:
            for start in range(0, len(data), batch):
                rows = slice(start, start + batch)
                inputs = {"frames": data[rows]}
                if labels is not None:
                    inputs["labels"] = labels[rows]
                results[rows] = self.bus.exchange(inputs, results[rows].size).reshape(-1, words)
        except BaseException:
            self._abandon()
            raise
        return results

    def _abandon(self) -> None:
        """After Ctrl-C, the next call must not take leftover results for its own."""
        # A decoder has no reset but the bitstream's.
        has_decoder = "watched" in self.layout
        self._is_out_of_step = has_decoder and not getattr(self.bus, "is_simulated", False)
        self.bus.restart()


class Core(_Chip):
    """An SPLR core, alone or behind a decoder's front end. `bus` also has `read` and `write`."""

    def __init__(self, bus: Any, layout: Mapping[str, np.ndarray]) -> None:
        super().__init__(bus, layout)
        self._bank_shape = len(self.classes), int(self.layout["units"])
        if bus.read(ID) != self.identity:
            raise ValueError(_ANOTHER_MODEL)

    @classmethod
    def on_board(cls, weights: str | os.PathLike[str] | None = None) -> Core:
        """Programs the FPGA, and loads the compiled weights or those that `save` wrote."""
        layout = _board_layout()
        path = weights or Path(__file__).with_name(WEIGHTS_FILE)
        state = read_state(path, int(layout["identity"]))
        core = cls(_board_bus(), layout)
        core.restore(state)
        return core

    def scores(self, frames: Any) -> np.ndarray:
        return self._results(frames, None)[:, :-1] * self.layout["score_unit"]

    def predict(self, frames: Any) -> np.ndarray:
        return self.classes[self._results(frames, None)[:, -1] & _ANSWER_MASK]

    def partial_fit(self, frames: Any, labels: Any) -> np.ndarray:
        """Learns in the order given. Returns each frame's class as answered before learning it."""
        return self.classes[self.learn(frames, class_numbers(labels, self.layout))]

    def learn(self, frames: Any, numbers: np.ndarray) -> np.ndarray:
        """The same with the classes' numbers. A frame whose number is -1 is only answered."""
        require_labels(frames, numbers)
        return self._results(frames, numbers.astype(np.uint32))[:, -1] & _ANSWER_MASK

    @property
    def counters(self) -> dict[str, int]:
        return {name: self.bus.read(address) for name, address in COUNTERS.items()}

    @property
    def state(self) -> dict[str, np.ndarray]:
        """All that the core has learned."""
        self.bus.write(COMMAND, REWIND)
        (classes, units), addresses = self._bank_shape, _BANKS.values()
        words = [self.bus.read(address) for _ in range(classes * units) for address in addresses]
        banks = np.array(words, np.uint32).view(np.int32).reshape(units, classes, -1).T
        return {
            "average": banks[0],
            "weights": banks[1],
            "learned": np.array(self.bus.read(LEARNED)),
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        if any(state[name].shape != self._bank_shape for name in _BANKS):
            raise ValueError("the weights do not have this model's size")
        self.bus.write(COMMAND, REWIND)
        for pair in np.stack([state[name] for name in _BANKS]).T.reshape(-1, 2).tolist():
            self.bus.write(AVERAGE, pair[0])
            self.bus.write(WEIGHT, pair[1])
        self.bus.write(LEARNED, int(state["learned"]))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_state(path, self.state, self.identity)

    def clear(self) -> None:
        """Forgets everything."""
        self.bus.write(COMMAND, CLEAR | RESTART)

    def _results(self, frames: Any, labels: np.ndarray | None) -> np.ndarray:
        """For each frame, the classes' scores and then the answer."""
        data = packed(frames, self.layout)
        self.bus.write(MODE, labels is not None)
        results = self._exchange(data, labels, len(self.classes) + 1)
        warn_of_saturation(results[:, -1:] & _FLAGGED != 0, ["the front end"])
        return results

    def _abandon(self) -> None:
        super()._abandon()
        self.bus.write(COMMAND, RESTART)
        self.bus.restart()


class Decoder(_Chip):
    """A convolutional decoder. Its scores are logits: a final Softmax is left to the caller."""

    @classmethod
    def on_board(cls) -> Decoder:
        """Programs the FPGA."""
        layout = _board_layout()
        return cls(_board_bus(), layout)

    def scores(self, trials: Any) -> np.ndarray:
        whole, saturated = self.results(trials)
        warn_of_saturation(saturated, self.layout["watched"].tolist())
        return whole * self.layout["score_unit"]

    def predict(self, trials: Any) -> np.ndarray:
        scores = self.scores(trials)
        return self.classes[scores.argmax(1) if scores.shape[1] > 1 else (scores[:, 0] > 0) * 1]

    def results(self, trials: Any) -> tuple[np.ndarray, np.ndarray]:
        """The scores as whole numbers, and for each trial, which `watched` layers saturated."""
        words = self._exchange(packed(trials, self.layout), None, int(self.layout["scores"]) + 2)
        if (words[:, -2] != self.identity).any():
            raise ValueError(_ANOTHER_MODEL)
        # Layers beyond the status word's room share its last flag.
        bits = np.minimum(np.arange(len(self.layout["watched"])), SHORT_BIT - 1)
        return words[:, :-2], words[:, -1:] >> bits & 1 != 0


def _board_layout() -> dict[str, np.ndarray]:
    with np.load(Path(__file__).with_name(LAYOUT_FILE)) as layout:
        return dict(layout)


def _board_bus() -> Any:
    from pynq_bus import PynqBus

    return PynqBus(Path(__file__).parent / "vivado" / "overlay.bit")


def warn_of_saturation(flags: np.ndarray, layers: list[str]) -> None:
    """`flags` are trials x layers."""
    if flags.any():
        trials = np.flatnonzero(flags.any(1))
        layer = layers[flags[trials[0]].argmax()]
        warnings.warn(
            f"{len(trials)} of {len(flags)} trials saturated, so their scores are not the float "
            f"model's; the first is this batch's trial {trials[0]}, in {layer!a}",
            SaturationWarning,
            stacklevel=3,
        )


def packed(frames: Any, layout: Mapping[str, np.ndarray]) -> np.ndarray:
    """The bytes of each frame on the stream."""
    frames, shape = np.asarray(frames), tuple(layout["shape"].tolist())
    if frames.shape[1:] not in (shape, (np.prod(shape),)) or frames.dtype.kind not in "fiub":
        raise ValueError(f"the core takes a batch of frames of shape {shape}: {frames.shape}")
    with np.errstate(over="ignore"):
        flat = frames.reshape(len(frames), np.prod(shape)).astype(np.float32)
    require_finite(flat)
    ratio = np.abs(flat).mean() / layout["level"] if flat.size >= _FEWEST_VALUES else 0
    if ratio and not 1 / _WILD_SCALE < ratio < _WILD_SCALE:
        raise ValueError(f"the frames have {ratio:.2g} times the scale of the training frames")
    with np.errstate(over="ignore"):
        levels = (flat * layout["gain"] + layout["offset"]).clip(*layout["ends"].tolist())
    # In `order`, the place past the end stands for padding.
    padded = np.pad(np.rint(levels).astype(layout["ends"].dtype), ((0, 0), (0, 1)))
    return padded.take(layout["order"], 1).view(np.uint8)


def require_finite(frames: np.ndarray) -> None:
    if not np.isfinite(frames).all():
        raise ValueError("a frame holds NaN or infinity")


def require_labels(frames: Any, numbers: np.ndarray) -> None:
    if len(numbers) != len(frames):
        raise ValueError(f"there are {len(frames)} frames, but {len(numbers)} labels")


def class_numbers(labels: Any, layout: Mapping[str, np.ndarray]) -> np.ndarray:
    """Labels are the classes' names, or the labels that they had in training."""
    distinct, places = np.unique(np.ravel(labels), return_inverse=True)
    numbers = {label: layout["numbers"][at] for at, label in enumerate(layout["labels"].tolist())}
    whole = distinct.dtype.kind in "fb" and (distinct == distinct.astype(int)).all()
    texts = (distinct.astype(int) if whole else distinct).astype(str).tolist()
    for text in texts:
        if text not in numbers:
            raise ValueError(f"the model has no class {text!r}, only {layout['classes'].tolist()}")
    return np.array([numbers[text] for text in texts], np.int64)[places]


def write_state(
    path: str | os.PathLike[str], state: Mapping[str, np.ndarray], identity: int
) -> None:
    """A power cut leaves the old file or the new one, and once this returns, the new one."""
    staged = Path(f"{os.fspath(path)}.{os.getpid()}.part")
    arrays: dict[str, Any] = {"identity": identity, **state}
    with staged.open("wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())
    staged.replace(path)
    folder = os.open(staged.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


def read_state(path: str | os.PathLike[str], identity: int) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            owner, state = file["identity"], {name: file[name] for name in (*_BANKS, "learned")}
            if SEEN in file:
                state[SEEN] = file[SEEN].astype("<u8", casting="equiv").ravel()
    except (OSError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as saved weights: {error}") from None
    if owner != identity:
        raise ValueError(f"{path} holds the weights of another model")
    return state
