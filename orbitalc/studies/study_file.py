"""A study as its TOML file describes it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orbitalc.data import Reading, Trials, load_trials
from orbitalc.data.reading import READING_OPTIONS
from orbitalc.data.units import parse_unit
from orbitalc.errors import InputError
from orbitalc.pipelines.decoder_training import Learning, with_holdout
from orbitalc.studies.findings import Publication, parse_publication
from orbitalc.studies.procedure import Procedure
from orbitalc.studies.toml_tables import (
    BACKSLASH_HINT,
    Table,
    check_choice,
    check_finite,
    checked,
    read_toml,
)
from orbitalc.training import ARCHITECTURES, RECIPES

_STUDY_KEYS: dict[str, Any] = {
    **dict.fromkeys(("title", "target", "focus", "published"), str),
    **dict.fromkeys(("architectures", "recipes", "recoveries", "precisions"), list[str]),
    **dict.fromkeys(("epochs", "recovery_epochs", "max_parameters"), int),
    **dict.fromkeys(("eps", "clean_tolerance", "robust_tolerance", "max_latency_us"), float),
    **dict.fromkeys(("reductions", "sweep"), list[float]),
    "seeds": list[int],
    "datasets": list[dict],
}
_DATASET_KEYS: dict[str, Any] = {
    **dict.fromkeys(("name", "unit"), str),
    **dict.fromkeys(("sfreq", "tmin", "tmax", "holdout"), float),
    **dict.fromkeys(("classes", "electrodes", "events"), list[str]),
    "data": str | list[str],
    "subjects": list[int] | list[str],
    "band": list[float],
}
_DEFAULTS: Table = {"seeds": [0, 1, 2], "architectures": ["eegnet"], "recipes": ["default"]}
_USUAL_FOCUS = "S25-TRADES"
_SUBJECT = re.compile(r"\{subject(?::0(\d))?\}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Dataset:
    table: Table
    folder: Path  # that relative paths start from

    @property
    def name(self) -> str:
        return str(self.table["name"])

    @property
    def subjects(self) -> list[str]:
        return [str(subject) for subject in self.table.get("subjects", [1])]

    @property
    def sessions(self) -> list[str]:
        data = self.table["data"]
        return [data] if isinstance(data, str) else list(data)

    def load(self, subject: str) -> Trials:
        options = {key: value for key, value in self.table.items() if key in READING_OPTIONS}
        events = [self._locate(event, subject) for event in options.get("events", ())]
        options["events"] = [
            found if os.path.isfile(found) else given
            for found, given in zip(events, options.get("events", ()), strict=True)
        ]
        sources = [self._locate(session, subject) for session in self.sessions]
        trials = load_trials(sources, Reading.parse(options))
        trials = with_holdout(trials, self.table.get("holdout", 0.0))
        if not trials.is_test.any():
            raise InputError(
                f"{trials.source} has no test split; list a later session in data, or set holdout"
            )
        return trials

    def _locate(self, template: str, subject: str) -> str:
        text = _SUBJECT.sub(lambda match: subject.zfill(int(match[1] or 0)), template)
        if text.partition(":")[0] in ("sim", "moabb"):
            return text
        text = _VARIABLE.sub(lambda match: os.path.abspath(os.environ[match[1]]), text)
        return str(self.folder / os.path.expanduser(text.replace("\\", "/")))


@dataclass(frozen=True)
class Study:
    title: str
    datasets: Sequence[Dataset]
    seeds: Sequence[int]
    architectures: Sequence[str]
    recipes: Sequence[str]
    epochs: int | None
    recovery_epochs: int | None
    procedure: Procedure
    focus: str | None  # the candidate that is swept, and compared with Full trial by trial
    publication: Publication | None

    @property
    def runs(self) -> int:
        subjects = sum(len(dataset.subjects) for dataset in self.datasets)
        return subjects * len(self.architectures) * len(self.recipes) * len(self.seeds)

    def describe(self) -> Table:
        names = ("seeds", "architectures", "recipes", "epochs", "recovery_epochs", "focus")
        return {
            "datasets": [dataset.table for dataset in self.datasets],
            **{name: getattr(self, name) for name in names},
            **self.procedure.describe(),
        }


def read_study(path: Path) -> Study:
    table = read_toml(path)
    with _naming(path):
        table = checked(_DEFAULTS | table, _STUDY_KEYS, ["datasets", *_DEFAULTS], "")
        datasets = [_dataset(one, path.parent) for one in table["datasets"]]
        _check_distinct("dataset name", [dataset.name for dataset in datasets])
        _check_learning(table)
        procedure = Procedure.parse(table)
        focus = _focus(table.get("focus"), procedure)
        check_finite(table)
    publication = None
    if "published" in table:
        published = read_toml(source := path.parent / table["published"].replace("\\", "/"))
        with _naming(source):
            publication = parse_publication(published)
            check_finite(published)
    return Study(
        table.get("title", path.stem),
        datasets,
        table["seeds"],
        table["architectures"],
        table["recipes"],
        table.get("epochs"),
        table.get("recovery_epochs"),
        procedure,
        focus,
        publication,
    )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _dataset(table: Table, folder: Path) -> Dataset:
    if misplaced := sorted(table.keys() & _STUDY_KEYS.keys()):
        raise InputError(f"{misplaced[0]} is for the whole study; move it above [[datasets]]")
    required = ["name", "data", *table.keys() & {"subjects"}]
    dataset = Dataset(checked(table, _DATASET_KEYS, required, " in [[datasets]]"), folder)
    _check_distinct("subject", dataset.subjects)
    for template in dataset.sessions:
        _check_template(template, "subjects" in table, len(dataset.subjects))
    for text in (*dataset.sessions, *table.get("events", ())):
        if any(letter < " " for letter in text):  # as "data\train" has a tab in it
            raise InputError(f"{text!r} holds a control code; {BACKSLASH_HINT}")
        if unset := [name for name in _VARIABLE.findall(text) if name not in os.environ]:
            raise InputError(f"{text!r} needs the environment variable {unset[0]}, which is unset")
    if len(table.get("band", ())) not in (0, 2):
        raise InputError(f"band is a low and a high edge in Hz, or [], not {table['band']}")
    if not 0 <= table.get("holdout", 0) < 1:
        raise InputError(f"holdout must be at least 0 and below 1, not {table['holdout']:g}")
    parse_unit(table.get("unit", ""))
    return dataset


def _check_template(template: str, has_subjects: bool, count: int) -> None:
    if "{" in _SUBJECT.sub("", _VARIABLE.sub("", template)):
        raise InputError(f"data may hold {{subject}} or {{subject:02}}, unlike {template!r}")
    if _SUBJECT.search(template) and not has_subjects:
        raise InputError(f"{template!r} needs a list of subjects in [[datasets]]")
    if count > 1 and not _SUBJECT.search(template):
        raise InputError(f"{template!r} lacks {{subject}}, so every subject would be the same")


def _check_learning(table: Table) -> None:
    for key in _DEFAULTS:
        _check_distinct(key.removesuffix("s"), table[key])
    for architecture in table["architectures"]:
        check_choice(architecture, ARCHITECTURES, "architecture")
    for recipe in table["recipes"]:
        check_choice(recipe, RECIPES, "recipe")
    for seed in table["seeds"]:
        for key in ("epochs", "recovery_epochs"):
            Learning.choose(table["recipes"][0], seed, table.get(key), None)


def _check_distinct(kind: str, values: Sequence[object]) -> None:
    if repeated := [value for value in values if values.count(value) > 1]:
        raise InputError(f"the {kind} {repeated[0]!r} is listed twice")


def _focus(wanted: str | None, procedure: Procedure) -> str | None:
    names = list(procedure.plan([0, *sorted(procedure.reductions)]))
    if wanted is None:
        return _USUAL_FOCUS if _USUAL_FOCUS in names else None
    check_choice(wanted, names, "candidate to focus on named")
    return wanted
