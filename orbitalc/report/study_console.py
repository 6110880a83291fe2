"""Prints a search or a study to a terminal, and shows its progress."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live

from orbitalc.report.console import show
from orbitalc.report.progress import stderr_console
from orbitalc.report.summary import Table
from orbitalc.studies.engine import Tally, Watcher
from orbitalc.studies.output import Results
from orbitalc.studies.results import (
    Candidate,
    Cohort,
    Estimate,
    Exploration,
    Failure,
    SearchResult,
    StudyResult,
)
from orbitalc.studies.study import cohort_title
from orbitalc.studies.verdicts import in_points
from orbitalc.text import printable

_LOG_SECONDS = 30


def show_search(results: Results[SearchResult]) -> None:
    result = results.report
    files = {name: results.path / f"{name}.onnx" for name in result["points"].values()}
    show(
        *result["verdict"],
        _candidates(result),
        _legend(result, result["eps"]),
        *_transitions(result),
        *result["notes"],
        *(f"{name} is ready to compile: {path}" for name, path in files.items()),
        f"The report is {results.path / 'report.html'}, with the tables beside it as CSV.",
    )


def show_study(results: Results[StudyResult]) -> None:
    result = results.report
    show(*result["verdict"], *map(describe_failure, result["failures"]))
    for cohort in result["cohorts"]:
        show(
            "",
            cohort_title(cohort),
            *cohort["verdict"][1:],  # the study's own verdict has the first
            _candidates(cohort),
            _legend(cohort, result["eps"]),
            _comparisons(cohort),
            _findings(cohort),
            _published(cohort),
            *_transitions(cohort),
            *cohort["notes"],
        )
    show(
        "",
        result["statistics"],
        *([f"Published: {result['publication']}."] if result["publication"] else []),
        f"The report is {results.path / 'report.html'}, with the tables beside it as CSV.",
    )


def describe_failure(failure: Failure) -> str:
    run = f" ({failure['architecture']}, {failure['recipe']} recipe, seed {failure['seed']})"
    who = f"Subject {failure['subject']} of {failure['dataset']}"
    return f"{who}{run if failure['architecture'] else ''} failed: {failure['error']}"


def _percent(estimate: Estimate | None) -> str:
    return f"{100 * estimate['value']:.1f}" if estimate else ""


def _candidates(part: Exploration) -> Table:
    timed = part["candidates"][0]["latency_us"] is not None
    metered = part["candidates"][0]["energy_uj"] is not None
    rows = [
        [
            one["name"],
            f"{one['parameters']:,}",
            f"{one['latency_us']:,.1f}" if timed else f"{one['macs'] / 1e6:,.2f}",
            *[f"{one['energy_uj'] or 0:,.0f}"] * metered,
            f"{_percent(one['screen']['clean'])}/{_percent(one['screen']['robust'])}",
            "/".join(
                filter(None, (_percent(test[key]) for key in ("clean", "robust", "certified")))
            )
            if (test := one["test"])
            else "",
            _standing(one),
        ]
        for one in part["candidates"]
    ]
    numeric = ["parameters", "us" if timed else "M macs", *["uJ"] * metered, "screen", "test"]
    return Table(["", *numeric, ""], rows, frozenset(numeric))


def _standing(candidate: Candidate) -> str:
    if not candidate["feasible"]:
        return "" if candidate["reduction"] else "control"
    return ("Pareto" if candidate["pareto"] else "feasible") + "?" * (not candidate["certain"])


def _legend(part: Exploration, eps: float) -> str:
    legend = f"Percentages at eps {eps:g}. Screen: clean/PGD20."
    if test := part["test_split"]:
        legend += (
            f" Test: clean/robust/certified on {test['trials']} trials "
            f"(chance {test['chance']:.1%})."
        )
    return f"{legend} A ? marks what the screen is too small to be sure of."


def _transitions(part: Exploration) -> list[str]:
    return [
        f"Against Full, {one['candidate']} rescues {one['rescued']:,} and loses {one['lost']:,} "
        f"of {one['trials']:,} attacked test trials."
        for one in part["transitions"]
    ]


def _comparisons(cohort: Cohort) -> Table:
    """The matched controls of TRADES. comparisons.csv has the rest."""
    trades = {one["name"] for one in cohort["candidates"] if one["recovery"] == "trades"}
    rows = [
        [one["candidate"], one["baseline"], in_points(one["difference"]), f"{one['p']:.4f}"]
        for one in cohort["comparisons"]
        if one["metric"] == "robust" and (one["candidate"] in trades or not trades)
    ]
    numeric = ["robust accuracy (95%)", "p"]
    return Table(["", "against", *numeric], rows, frozenset(numeric))


def _findings(cohort: Cohort) -> Table:
    rows = [
        [one["claim"], one["published"], one["measured"], one["outcome"]]
        for one in cohort["findings"]
    ]
    return Table(["finding", "published", "here", ""], rows)


def _published(cohort: Cohort) -> Table:
    rows = [
        [
            one["candidate"],
            one["metric"],
            f"{one['published']:.2%}",
            f"{here['value']:.2%} ({here['low']:.1%} to {here['high']:.1%})",
        ]
        for one in cohort["published"]
        if (here := one["measured"])
    ]
    numeric = ["published", "here (95%)"]
    return Table(["", "accuracy", *numeric], rows, frozenset(numeric))


class JobProgress:
    """On stderr: one line that changes in a terminal, and a line now and then in a log."""

    def __init__(self, runs: int | None, shown: bool) -> None:
        self._runs, self._start, self._logged = runs, time.monotonic(), -_LOG_SECONDS
        self._console = stderr_console(markup=False, highlight=False, quiet=not shown)
        self._tally = Tally()

    def say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True, emoji=False)

    @contextmanager
    def watching(self) -> Iterator[Watcher]:
        if self._console.is_terminal:
            with Live(
                console=self._console,
                get_renderable=self._status,
                refresh_per_second=1,
                transient=True,
                redirect_stdout=False,
            ):
                yield self._watch
        else:
            yield self._watch
        self.say(self._status())

    def _watch(self, tally: Tally) -> None:
        self._tally = tally
        due = self._seconds() >= self._logged + _LOG_SECONDS
        if due and tally.started and not self._console.is_terminal:
            self._logged = self._seconds()
            self.say(self._status())

    def _seconds(self) -> int:
        return int(time.monotonic() - self._start)

    def _status(self) -> str:
        tally, (minutes, seconds) = self._tally, divmod(self._seconds(), 60)
        runs = f"{tally.finished_tasks} of {self._runs} runs; " if self._runs else ""
        workers = f"{tally.workers} worker{'s' * (tally.workers > 1)}"
        return (
            f"{minutes}:{seconds:02} {runs}{tally.computed} jobs done, {tally.reused} reused, "
            f"{tally.started - tally.computed} to go for now; "
            f"{workers if tally.workers else 'waiting for workers'}"
        )
