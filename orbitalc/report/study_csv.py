"""The tables of a search and of a study, as CSV."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from orbitalc.report.csv_table import as_text
from orbitalc.studies.results import Candidate, Exploration, Role, SearchResult, StudyResult

Row = Mapping[str, Any]


def write_search_tables(folder: Path, result: SearchResult) -> None:
    _write_all(folder, _shared_tables(result))


def write_study_tables(folder: Path, result: StudyResult) -> None:
    tables: dict[str, list[Row]] = {"failures": list(result["failures"])}
    for cohort in result["cohorts"]:
        runs = [
            {"subject": run["subject"], "seed": run["seed"], "screen": run["screen_split"]["name"]}
            | _candidate(candidate, run["points"])
            | {"epochs": run["epochs"][candidate["name"]]}
            for run in cohort["runs"]
            for candidate in run["candidates"]
        ]
        own: dict[str, Sequence[Row]] = {
            "runs": runs,
            "comparisons": cohort["comparisons"],
            "findings": cohort["findings"],
            "published": cohort["published"],
        }
        where = {
            "dataset": cohort["dataset"],
            "simulated": cohort["simulated"],
            "architecture": cohort["architecture"],
            "recipe": cohort["recipe"],
        }
        for name, rows in (_shared_tables(cohort) | own).items():
            tables.setdefault(name, []).extend({**where, **row} for row in rows)
    _write_all(folder, tables)


def _shared_tables(part: Exploration) -> dict[str, Sequence[Row]]:
    return {
        "candidates": [_candidate(one, part["points"]) for one in part["candidates"]],
        "sweeps": [
            {"candidate": sweep["candidate"], **point}
            for sweep in part["sweeps"]
            for point in sweep["points"]
        ],
        "transitions": [
            {key: value for key, value in transition.items() if not key.endswith("_shifts")}
            for transition in part["transitions"]
        ],
        "layers": [
            {"candidate": costs["candidate"], **layer}
            for costs in part["layers"]
            for layer in costs["layers"]
        ],
    }


def _candidate(candidate: Candidate, points: Mapping[Role, str]) -> dict[str, Any]:
    return {
        **candidate,
        "widths": [f"{group}={width}" for group, width in candidate["widths"].items()],
        "points": [role for role, name in points.items() if name == candidate["name"]],
    }


def _write_all(folder: Path, tables: Mapping[str, Sequence[Row]]) -> None:
    for name, rows in tables.items():
        if not (cells := [dict(_cells(row, "")) for row in rows]):
            continue
        headings = list(dict.fromkeys(heading for row in cells for heading in row))
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            table = csv.DictWriter(file, headings, lineterminator="\n")
            table.writeheader()
            table.writerows(cells)


def _cells(row: Row, prefix: str) -> Iterator[tuple[str, Any]]:
    """An estimate of x becomes the columns x, x_low and x_high."""
    for key, value in row.items():
        heading = f"{prefix}{key}".removesuffix("_value")
        if isinstance(value, Mapping):
            yield from _cells(value, f"{heading}_")
        elif isinstance(value, str | list):
            yield heading, as_text(value if isinstance(value, str) else "; ".join(value))
        elif value is not None:
            yield heading, f"{value:.6g}" if isinstance(value, float) else int(value)
