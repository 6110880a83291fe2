"""Tables as CSV."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

from orbitalc.data.labels import is_number
from orbitalc.errors import InputError
from orbitalc.files.scratch import write_whole
from orbitalc.pipelines.prediction import Predictions
from orbitalc.text import printable

_TRIALS_START = b"eps,trial,class,answer,clean,robust,"


def write_predictions(predictions: Predictions, file: TextIO) -> None:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["trial", "class", *(f"score_{printable(n)}" for n in predictions.classes)])
    rows = zip(predictions.trials, predictions.labels.tolist(), predictions.scores, strict=True)
    for trial, label, scores in rows:
        table.writerow([trial, as_text(label), *(f"{score:.6f}" for score in scores)])


def check_replaceable(path: Path) -> None:
    """Only an earlier evaluation may be replaced, and never another file of the user's."""
    if path.exists():
        with path.open("rb") as file:
            if not file.readline(len(_TRIALS_START)).startswith(_TRIALS_START):
                raise InputError(f"{path} exists and is no evaluation; move it, or choose another")


def write_trials(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerows([list(rows[0]), *(map(_cell, row.values()) for row in rows)])
    write_whole(path, text.getvalue().encode())


def _cell(value: Any) -> Any:
    if isinstance(value, str | list):
        return as_text(value if isinstance(value, str) else " ".join(value))
    return int(value) if isinstance(value, bool) else value


def as_text(name: str) -> str:
    """A spreadsheet would run a name such as =A1 or -left as a formula. -1 is only a number."""
    is_formula = name.lstrip().startswith(("=", "+", "-", "@")) and not is_number(name)
    return "'" * is_formula + printable(name)
