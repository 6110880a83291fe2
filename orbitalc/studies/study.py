"""Trains and explores every subject, architecture, recipe and seed of a study."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from orbitalc.data import Provenance, Trials
from orbitalc.errors import InputError, MissingToolError, OrbitalcError
from orbitalc.graph import Array, Graph
from orbitalc.pipelines.decoder_training import Learning
from orbitalc.pipelines.model_data import simulation_notes
from orbitalc.studies import steps
from orbitalc.studies.cohorts import Condition, Finished, sum_up
from orbitalc.studies.exploration import (
    TrainingTrials,
    confirm_candidates,
    describe_test,
    screen_candidates,
)
from orbitalc.studies.jobs import Job, Shared, Task
from orbitalc.studies.latency import measure_latency
from orbitalc.studies.output import new_record
from orbitalc.studies.results import FULL, Cohort, Failure, StudyResult
from orbitalc.studies.statistics import METHODS
from orbitalc.studies.store import Store
from orbitalc.studies.study_file import Dataset, Study
from orbitalc.training.examples import Examples


@dataclass(frozen=True)
class _Inputs:
    training: Shared[Examples]
    test: Shared[Examples]
    notes: Sequence[str]


class _Subject:
    """Its data is read once, and preprocessed once for each recipe, whatever the seeds."""

    def __init__(self, dataset: Dataset, name: str) -> None:
        self.dataset, self.name, self.trials = dataset, name, dataset.load(name)
        self._inputs: dict[str, _Inputs] = {}

    @cached_property
    def for_training(self) -> Shared[Trials]:
        """Without the test split, and without the path, which must not affect a key."""
        return Shared(replace(self.trials.training, source="the data", notes=()))

    def inputs(self, recipe: str, graph: Graph, provenance: Provenance) -> _Inputs:
        if recipe not in self._inputs:
            training, test = (
                Examples(
                    provenance.inputs(split, graph.input.shape),
                    split.label_indices(provenance.classes),
                )
                for split in (self.trials.training, self.trials.test)
            )
            new: Array = ~np.logical_or(*provenance.recognise(test.trials))
            if not new.any():
                raise InputError("every test trial repeats a training trial")
            notes = [*simulation_notes(provenance, self.trials), *self.trials.notes]
            if not new.all():
                test = Examples(test.trials[new], test.labels[new])
                notes.append(
                    f"{np.count_nonzero(~new)} test trials of subject {self.name} repeat training "
                    "trials, and were not counted."
                )
            self._inputs[recipe] = _Inputs(Shared(training), Shared(test), notes)
        return self._inputs[recipe]


def study_tasks(study: Study, fail: Callable[[Failure], None]) -> Iterator[Task[Finished | None]]:
    """One for each run. A subject's data is read only when its first run is drawn."""
    for dataset in study.datasets:
        for name in dataset.subjects:
            try:
                subject = _Subject(dataset, name)
            except MissingToolError:
                raise
            except Exception as error:
                fail(_failure(error, dataset.name, name))
                continue
            for choice in product(study.architectures, study.recipes, study.seeds):
                yield _guarded(_run(study, subject, *choice), fail, dataset.name, name, *choice)


def _guarded(
    run: Task[Finished],
    fail: Callable[[Failure], None],
    dataset: str,
    subject: str,
    architecture: str,
    recipe: str,
    seed: int,
) -> Task[Finished | None]:
    try:
        return (yield from run)
    except MissingToolError:
        raise
    except Exception as error:
        where = _failure(error, dataset, subject)
        fail({**where, "architecture": architecture, "recipe": recipe, "seed": seed})
        return None


def _failure(error: Exception, dataset: str, subject: str) -> Failure:
    kind = "" if isinstance(error, OrbitalcError) else f"{type(error).__name__}: "
    return {
        "dataset": dataset,
        "subject": subject,
        "architecture": None,
        "recipe": None,
        "seed": None,
        "error": " ".join(f"{kind}{error}".split()),
    }


def _run(
    study: Study, subject: _Subject, architecture: str, recipe: str, seed: int
) -> Task[Finished]:
    arguments = {
        "trials": subject.for_training,
        "architecture": architecture,
        "band": subject.dataset.table.get("band"),
        "learning": Learning.choose(recipe, seed, study.epochs, None),
    }
    (trained,) = yield [Job(steps.train, arguments)]
    graph = steps.decode(trained["model"])
    provenance = Provenance.from_metadata(graph.metadata)
    inputs = subject.inputs(recipe, graph, provenance)
    training = TrainingTrials(
        inputs.training, provenance.recognise(inputs.training.value.trials)[1]
    )

    recovery = Learning.choose(recipe, seed, study.recovery_epochs, None)
    # Without its metadata, a model that every run keeps until the end is a fraction of the size.
    model = steps.encode(replace(graph, metadata={}))
    variants = yield from screen_candidates(model, training, study.procedure, recovery)
    variants[FULL].epochs = trained["epochs"]
    # The matched controls need every candidate's test figures, not only those of the chosen.
    swept = [variant for name, variant in variants.items() if name in (FULL, study.focus)]
    yield from confirm_candidates(variants.values(), swept, inputs.test, study.procedure, seed)
    return Finished(
        Condition(subject.dataset.name, architecture, recipe),
        subject.name,
        seed,
        variants,
        int(np.count_nonzero(~training.validates)),
        training.screen_split,
        describe_test(inputs.test.value),
        subject.trials.simulated,
        inputs.notes,
    )


def conclude(
    study: Study, outcomes: Sequence[Finished | None], failures: Sequence[Failure], store: Store
) -> StudyResult:
    """Runs once the workers have stopped, so that nothing disturbs the timings."""
    # Failures arrive in the order in which workers happen to finish.
    failures = sorted(failures, key=lambda failure: [str(value) for value in failure.values()])
    by_subject: dict[tuple[Condition, str], list[Finished]] = {}
    for run in filter(None, outcomes):
        by_subject.setdefault((run.condition, run.subject), []).append(run)
    by_condition: dict[Condition, list[Finished]] = {}
    for (condition, _), runs in by_subject.items():
        if len(runs) == len(study.seeds):
            by_condition.setdefault(condition, []).extend(runs)
    if not by_condition:
        first = failures[0]
        raise InputError(
            f"no subject finished; subject {first['subject']} of {first['dataset']} failed "
            f"with: {first['error']}"
        )
    for runs in by_condition.values():
        for run in runs:
            measure_latency(run.variants, study.procedure.target, store)
    cohorts = [sum_up(runs, study) for runs in by_condition.values()]
    simulated = any(cohort["simulated"] for cohort in cohorts)
    return {
        **new_record("study", study.title, simulated, study.describe()),
        "verdict": [*_failure_verdict(failures), *map(_headline, cohorts)],
        "statistics": METHODS,
        "publication": study.publication.source if study.publication else None,
        "failures": failures,
        "cohorts": cohorts,
    }


def cohort_title(cohort: Cohort) -> str:
    data = cohort["dataset"] + " (simulated)" * cohort["simulated"]
    return f"{cohort['architecture']} on {data}, {cohort['recipe']} recipe"


def _headline(cohort: Cohort) -> str:
    count = len(cohort["subjects"])
    return f"{cohort_title(cohort)}, {count} subject{'s' * (count > 1)}. {cohort['verdict'][0]}"


def _failure_verdict(failures: Sequence[Failure]) -> list[str]:
    names = dict.fromkeys(f"{one['subject']} of {one['dataset']}" for one in failures)
    listed = ", ".join(names)
    return [f"These subjects failed, and are left out where they did: {listed}."] if names else []
