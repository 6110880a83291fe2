"""Advances tasks side by side. A job runs only if the store lacks its product."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from orbitalc.studies.jobs import Job, Product, Task
from orbitalc.studies.store import Store


class Workers(Protocol):
    def count(self) -> int: ...

    def start(self, job: Job) -> None: ...

    def next_finished(self) -> tuple[Job, Product | Exception] | None:
        """Any job that was started, or None if none finishes in a short while."""


class ThisProcess:
    """One worker that needs no Dask."""

    def __init__(self) -> None:
        self._queue: deque[Job] = deque()

    def count(self) -> int:
        return 1

    def start(self, job: Job) -> None:
        self._queue.append(job)

    def next_finished(self) -> tuple[Job, Product | Exception]:
        job = self._queue.popleft()
        try:
            return job, job.call(**job.shared)
        except Exception as error:
            return job, error


@dataclass
class Tally:
    """How far the work has come."""

    workers: int = 0
    started: int = 0
    computed: int = 0
    reused: int = 0
    finished_tasks: int = 0


Watcher = Callable[[Tally], None]


@dataclass(eq=False)
class _Waiter:
    task: Task[Any]
    number: int
    keys: list[str] | None = None  # of the jobs that it last asked for
    outcomes: dict[str, Product | Exception] = field(default_factory=dict)

    @property
    def ready(self) -> bool:
        return self.outcomes.keys() >= set(self.keys or ())


class Engine:
    def __init__(self, workers: Workers, store: Store, watch: Watcher) -> None:
        self._workers, self._store, self._watch = workers, store, watch
        self._tally = Tally()
        self._running: dict[str, list[_Waiter]] = {}

    def run(self, tasks: Iterable[Task[Any]]) -> list[Any]:
        """Each task's result, in order. A job's exception is raised inside the task that asked.

        Tasks are drawn only as workers need them, so that little data is in memory at once.
        """
        unstarted, active = enumerate(tasks), list[_Waiter]()
        results: dict[int, Any] = {}
        while True:
            self._tally.workers = self._workers.count()
            self._watch(self._tally)
            if waiter := next((one for one in active if one.ready), None):
                try:
                    self._advance(waiter)
                except StopIteration as stop:
                    results[waiter.number] = stop.value
                    active.remove(waiter)
                    self._tally.finished_tasks += 1
            elif len(active) <= self._tally.workers + 1 and (drawn := next(unstarted, None)):
                active.append(_Waiter(drawn[1], drawn[0]))
            elif not active:
                return [results[number] for number in sorted(results)]
            elif finished := self._workers.next_finished():
                self._collect(*finished)

    def _advance(self, waiter: _Waiter) -> None:
        outcomes: Any = [waiter.outcomes[key] for key in waiter.keys or ()]
        if errors := [outcome for outcome in outcomes if isinstance(outcome, Exception)]:
            jobs = waiter.task.throw(errors[0])
        else:
            jobs = waiter.task.send(outcomes) if waiter.keys is not None else next(waiter.task)
        waiter.keys, waiter.outcomes = [job.key for job in jobs], {}
        for key, job in dict(zip(waiter.keys, jobs, strict=True)).items():
            if key in self._running:
                self._running[key].append(waiter)
            elif (product := self._store.get(key)) is not None:
                waiter.outcomes[key] = product
                self._tally.reused += 1
            else:
                self._running[key] = [waiter]
                self._workers.start(job)
                self._tally.started += 1

    def _collect(self, job: Job, outcome: Product | Exception) -> None:
        if not isinstance(outcome, Exception):
            self._store.put(job.key, outcome)
        self._tally.computed += 1
        for waiter in self._running.pop(job.key):
            waiter.outcomes[job.key] = outcome
