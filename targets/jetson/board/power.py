"""Reads the whole board's power, from the INA3221 monitor or else from tegrastats."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path

# It feeds the other rails, so they must not be added to it.
TOTAL_RAIL = "VDD_IN"
_MONITORS = "sys/bus/i2c/drivers/ina3221/*/hwmon/hwmon*"
_INTERVAL_MS, _FIRST_READING_SECONDS = 100, 3.0


class Meter(ABC):
    source: str

    @contextlib.contextmanager
    def sampling(self) -> Iterator[list[float]]:
        """A list of watts that grows while the block runs. It is empty if the meter is silent."""
        watts: list[float] = []
        with self._readings() as readings:
            thread = threading.Thread(target=watts.extend, args=(readings,), daemon=True)
            thread.start()
            deadline = time.monotonic() + _FIRST_READING_SECONDS
            while not watts and thread.is_alive() and time.monotonic() < deadline:
                time.sleep(0.005)
            yield watts
        thread.join(_FIRST_READING_SECONDS)

    @abstractmethod
    def _readings(self) -> contextlib.AbstractContextManager[Iterator[float]]:
        """Watts as they arrive. They end with the block."""


class Rail(Meter):
    def __init__(self, label: Path) -> None:
        number = label.name[len("in") : -len("_label")]
        self._files = [label.with_name(f"{kind}{number}_input") for kind in ("in", "curr")]
        self.source = f"{TOTAL_RAIL} in {label.parent}"

    def watts(self) -> float:
        millivolts, milliamperes = (int(file.read_text()) for file in self._files)
        return millivolts * milliamperes / 1e6

    @contextlib.contextmanager
    def _readings(self) -> Iterator[Iterator[float]]:
        stop = threading.Event()

        def poll() -> Iterator[float]:
            while not stop.is_set():
                with contextlib.suppress(OSError, ValueError):  # the bus is sometimes busy
                    yield self.watts()
                stop.wait(_INTERVAL_MS / 1000)

        try:
            yield poll()
        finally:
            stop.set()


class Tegrastats(Meter):
    source = f"{TOTAL_RAIL} from tegrastats"

    @contextlib.contextmanager
    def _readings(self) -> Iterator[Iterator[float]]:
        command = ["tegrastats", "--interval", str(_INTERVAL_MS)]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace")
        try:
            yield (w for w in map(tegrastats_watts, process.stdout or ()) if w is not None)
        finally:
            # `tegrastats --stop` would end everyone else's too.
            process.terminate()
            process.wait()


def tegrastats_watts(line: str) -> float | None:
    """The first figure is the present one. Those after it are averages since the start."""
    found = re.search(rf"\b{TOTAL_RAIL} (\d+)(?:mW)?/", line)
    return int(found[1]) / 1000 if found else None


def find_meter(root: str | Path = "/") -> Meter | None:
    """The rail's number and its folder's differ between boards, so it is found by its label."""
    for label in sorted(Path(root).glob(f"{_MONITORS}/in*_label")):
        with contextlib.suppress(OSError, ValueError):  # some releases let only root read them
            if label.read_text().strip() == TOTAL_RAIL and Rail(label).watts() > 0:
                return Rail(label)
    return Tegrastats() if shutil.which("tegrastats") else None
