"""Runs the SPLR-ELM core, on the board or in a simulator.

This file is copied to the board. It needs only Python 3.8 and NumPy, and there, pynq.

    core = Core.on_board()
    core.partial_fit(frames, labels)
    answers = core.predict(frames)
    core.save("learned.npz")
"""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

LAYOUT_FILE, WEIGHTS_FILE = "layout.npz", "weights.npz"
ID, MODE, COMMAND, LEARNED, AVERAGE, WEIGHT = range(0x00, 0x18, 4)
COUNTERS = {"learned": LEARNED, "frames": 0x18, "updates": 0x1C, "mistakes": 0x20, "short": 0x24}
REWIND, RESTART, CLEAR = 0, 1, 2
_ANSWER_MASK, _WORD_BYTES = 0xFFFF, 4
_FEWEST_VALUES, _WILD_SCALE = 64, 80
_BANKS = {"average": AVERAGE, "weights": WEIGHT}


class Core:
    """`bus` has `read`, `write`, `exchange`, `restart` and `most_bytes`. Use it from one thread."""

    def __init__(self, bus: Any, layout: Mapping[str, np.ndarray]) -> None:
        self.bus, self.layout = bus, dict(layout)
        self.classes, self.identity = self.layout["classes"], int(self.layout["identity"])
        self._bank_shape = len(self.classes), int(self.layout["units"])
        if bus.read(ID) != self.identity:
            raise ValueError("the bitstream was built for another model; run build.tcl again")

    @classmethod
    def on_board(cls, weights: str | os.PathLike[str] | None = None) -> Core:
        """Programs the FPGA, and loads the compiled weights or those that `save` wrote."""
        from pynq_bus import PynqBus

        folder = Path(__file__).parent
        with np.load(folder / LAYOUT_FILE) as layout:
            state = read_state(weights or folder / WEIGHTS_FILE, int(layout["identity"]))
            core = cls(PynqBus(folder / "vivado" / "overlay.bit"), layout)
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
        data, words = packed(frames, self.layout), len(self.classes) + 1
        results = np.empty((len(data), words), np.int32)
        batch = max(self.bus.most_bytes // max(data.shape[1], words * _WORD_BYTES), 1)
        self.bus.write(MODE, labels is not None)
        try:
            for start in range(0, len(data), batch):
                rows = slice(start, start + batch)
                inputs = {"frames": data[rows]}
                if labels is not None:
                    inputs["labels"] = labels[rows]
                results[rows] = self.bus.exchange(inputs, results[rows].size).reshape(-1, words)
        except BaseException:
            # After Ctrl-C, the next call must not take leftover results for its own.
            self.bus.restart()
            self.bus.write(COMMAND, RESTART)
            self.bus.restart()
            raise
        return results


def packed(frames: Any, layout: Mapping[str, np.ndarray]) -> np.ndarray:
    """The bytes of each frame on the stream."""
    frames, shape = np.asarray(frames), tuple(layout["shape"].tolist())
    if frames.shape[1:] not in (shape, (np.prod(shape),)) or frames.dtype.kind not in "fiub":
        raise ValueError(f"the core takes a batch of frames of shape {shape}: {frames.shape}")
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
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as saved weights: {error}") from None
    if owner != identity:
        raise ValueError(f"{path} holds the weights of another model")
    return state
