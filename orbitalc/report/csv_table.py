"""Predictions as CSV."""

from __future__ import annotations

import csv
from typing import TextIO

from orbitalc.data.labels import is_number
from orbitalc.pipelines.prediction import Predictions
from orbitalc.report.summary import printable


def write_predictions(predictions: Predictions, file: TextIO) -> None:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["trial", "class", *(f"score_{printable(n)}" for n in predictions.classes)])
    rows = zip(predictions.trials, predictions.labels.tolist(), predictions.scores, strict=True)
    for trial, label, scores in rows:
        table.writerow([trial, _as_text(label), *(f"{score:.6f}" for score in scores)])


def _as_text(name: str) -> str:
    """A spreadsheet would run a name such as =A1 or -left as a formula. -1 is only a number."""
    is_formula = name.lstrip().startswith(("=", "+", "-", "@")) and not is_number(name)
    return "'" * is_formula + printable(name)
