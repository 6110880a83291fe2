"""Trials as their source holds them, with everything that the source says about them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from orbitalc.data.batch import Array
from orbitalc.data.rows import rows_of
from orbitalc.errors import InputError

Band = tuple[float, float]
UNFILTERED: Band = (0.0, math.inf)


@dataclass(frozen=True, eq=False)
class Trials:
    """What the source does not say is None."""

    source: str  # for messages
    signals: Array  # trials x electrodes x samples, in the type that the source uses
    is_test: Array
    labels: Array | None = None  # as text
    class_names: Mapping[str, str] = field(default_factory=dict)  # of every label, in class order
    sfreq: float | None = None
    unit: str | None = None
    electrodes: tuple[str, ...] | None = None
    tmin: float | None = None  # seconds from the cue to the first sample
    band: Band = UNFILTERED  # what the source's own filters have left
    simulated: bool = False
    notes: tuple[str, ...] = ()
    renamed: bool = False  # the class names are the user's, and the source has only numbers

    def __len__(self) -> int:
        return len(self.signals)

    def select(self, rows: Array) -> Trials:
        labels = None if self.labels is None else self.labels[rows]
        signals = rows_of(self.signals, rows)
        return replace(self, signals=signals, is_test=self.is_test[rows], labels=labels)

    @property
    def splits(self) -> list[Array]:
        """A mask for each that has trials. Checked alone, a fault in the smaller still shows."""
        return [rows for rows in (~self.is_test, self.is_test) if rows.any()]

    @property
    def training(self) -> Trials:
        return self.select(~self.is_test)

    @property
    def test(self) -> Trials:
        return self.select(self.is_test)

    @property
    def used_names(self) -> dict[str, str]:
        """The class name of each label that occurs, in class order."""
        used = set(self.required_labels().tolist())
        return {label: name for label, name in self.class_names.items() if label in used}

    def required_labels(self) -> Array:
        if self.labels is None:
            raise InputError(f"{self.source} has no labels; put them in an array y beside X")
        return self.labels

    def label_indices(
        self, classes: Sequence[str], known_names: Mapping[str, str] | None = None
    ) -> Array:
        """Each trial's place in `classes`. `known_names` names labels that have no name."""
        names = {
            label: (known_names or {}).get(label, name) if name == label else name
            for label, name in self.used_names.items()
        }
        if unknown := [name for name in names.values() if name not in classes]:
            raise InputError(
                f"{self.source} has the unknown class {listed(unknown)}: the model's classes are "
                f"{listed(classes)}. If they are the same classes, name the labels with --classes"
            )
        places = {label: classes.index(name) for label, name in names.items()}
        return np.array([places[label] for label in self.required_labels().tolist()], np.int64)

    def as_electrodes_by_samples(self) -> Trials:
        """The same trials with exactly three axes."""
        sizes = [size for size in self.signals.shape[1:] if size != 1]
        if len(sizes) not in (1, 2):
            raise InputError(
                f"{self.source} must hold trials x electrodes x samples, "
                f"but has the shape {self.signals.shape}"
            )
        shape = (len(self), *[1, *sizes][-2:])
        if self.electrodes and len(self.electrodes) != shape[1]:
            raise InputError(
                f"{self.source} names {len(self.electrodes)} electrodes, but has the shape "
                f"{self.signals.shape}; the axes must be trials x electrodes x samples"
            )
        return replace(self, signals=self.signals.reshape(shape))

    def with_electrodes(self, wanted: Sequence[str]) -> Trials:
        """Only these electrodes, in this order."""
        if self.electrodes is None:
            raise InputError(f"{self.source} does not name its electrodes; add an array ch_names")
        rows = find_electrodes(wanted, self.electrodes, self.source)
        signals = self.as_electrodes_by_samples().signals
        if rows != list(range(signals.shape[1])):
            signals = signals[:, rows]
        return replace(self, signals=signals, electrodes=tuple(self.electrodes[at] for at in rows))


def find_electrodes(wanted: Sequence[str], present: Sequence[str], source: str) -> list[int]:
    """Where each wanted electrode is. `Fc5.` and `EEG FC5` both spell FC5."""
    if list(wanted) == list(present):
        return list(range(len(present)))
    spellings = [_plain(name) for name in present]
    if missing := [name for name in wanted if _plain(name) not in spellings]:
        raise InputError(
            f"{source} lacks the electrode {listed(missing)}; it has {listed(present)}"
        )
    rows = [present.index(n) if n in present else spellings.index(_plain(n)) for n in wanted]
    if len(set(rows)) < len(rows):
        raise InputError(f"an electrode is named twice among {listed(wanted)}")
    return rows


def _plain(electrode: str) -> str:
    return electrode.casefold().removeprefix("eeg").strip(" .-_:")


def listed(names: Iterable[object], limit: int = 12) -> str:
    texts = [str(name) for name in dict.fromkeys(names)]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more
