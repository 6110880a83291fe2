"""The operating-point search, and studies."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from orbitalc.api.arguments import PathLike
from orbitalc.data import Data, Reading
from orbitalc.data.reading import READING_OPTIONS
from orbitalc.devices import using
from orbitalc.pipelines.decoder_training import Learning, with_holdout
from orbitalc.pipelines.model_data import ModelData
from orbitalc.pipelines.source import check_import, open_source
from orbitalc.report.page import write_search_page, write_study_page
from orbitalc.report.study_console import JobProgress, describe_failure
from orbitalc.report.study_csv import write_search_tables, write_study_tables
from orbitalc.studies.cluster import check_workers, has_dask, open_workers
from orbitalc.studies.engine import Engine
from orbitalc.studies.output import Output, Results
from orbitalc.studies.procedure import PROCEDURE_SETTINGS, Procedure
from orbitalc.studies.results import Failure, SearchResult, StudyResult
from orbitalc.studies.search import Search
from orbitalc.studies.study import conclude, study_tasks
from orbitalc.studies.study_file import read_study
from orbitalc.targets import get_target
from orbitalc.waiting import quiet_without_progress


@quiet_without_progress
def search(
    model: Any,
    data: Data,
    *,
    output: PathLike | None = None,
    target: str | None = None,
    recipe: str = "default",
    seed: int = 0,
    epochs: int | None = None,
    holdout: float = 0.0,
    device: str = "cpu",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    example_input: Any = None,
    input_shape: Sequence[int] | None = None,
    **options: Any,
) -> Results[SearchResult]:
    """Finds a model's smallest, most robust and fastest feasible pruned versions.

    Parameters
    ----------
    model, example_input, input_shape
        As in `compile`.
    data
        Anything that `train` takes. Its test split only confirms what was already selected.
    output : path
        The default is `build/MODEL-search`. A search resumes from what the folder holds.
    target : str
        Where latency is measured. The default is `cpu`, or `onnx` without a C compiler.
    recipe, seed, epochs, holdout, device
        As in `train`.
    workers, scheduler, progress
        As in `study`. Without Dask, the default is this process alone.
    **options
        `eps` (0.005), `reductions` (eighths up to 0.625), `recoveries` (`none`, `clean` and
        `trades`), `precisions` (`fp16` or `int8`, beside `fp32`), `clean_tolerance` (0.03),
        `robust_tolerance` (0.02), the budgets `max_parameters` and `max_latency_us`, `sweep` (more
        values of eps), and the data options of `train`.
    """
    if workers is None and scheduler is None and not has_dask():
        workers = 1
    check_workers(workers, scheduler)
    target = target or ("cpu" if get_target("cpu").availability().can_run else "onnx")
    given = {name: value for name, value in options.items() if value is not None}
    procedure = Procedure.parse(given | {"target": target})
    reading = Reading.parse({name: given[name] for name in given.keys() - PROCEDURE_SETTINGS})
    learning = Learning.choose(recipe, seed, epochs, None)
    source = open_source(model, example_input, input_shape)
    folder = Path("build", f"{source.name}-search") if output is None else Path(output)
    out = Output(folder, source.path)
    check_import(source)
    loaded = ModelData.load(source.graph, data, reading)
    loaded = replace(loaded, trials=with_holdout(loaded.trials, holdout))
    exploring = Search(source.name, source.graph, loaded, procedure, learning)
    recorded = {name: getattr(reading, name) for name in sorted(READING_OPTIONS & given.keys())}
    recorded |= {"recipe": learning.recipe.name, "seed": seed, "epochs": epochs, "holdout": holdout}
    with (
        using(device),
        open_workers(workers, scheduler) as pool,
        JobProgress(None, progress).watching() as watch,
    ):
        result = exploring.run(Engine(pool, out.store, watch), out.store, recorded)
    with out.publishing(result) as staged:
        exploring.write_models(staged)
        write_search_tables(staged, result)
        write_search_page(staged, result)
    return Results(folder, result)


@quiet_without_progress
def study(
    file: PathLike,
    *,
    output: PathLike | None = None,
    device: str = "cpu",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
) -> Results[StudyResult]:
    """Trains, prunes, recovers and attacks over the subjects and seeds that a TOML file names.

    A subject that fails is listed in the report's `failures`, and the others go on.

    Parameters
    ----------
    output : path
        The default is `build/STUDY`. A study resumes from what the folder holds.
    device : str
        Where each worker trains and attacks, as in `train`.
    workers : int
        The size of the local Dask cluster. The default is one for each core that has a gigabyte
        of memory, and at most 4 on a GPU. 1 runs in this process and needs no Dask.
    scheduler : str
        The address of a running Dask scheduler, to use in place of a local cluster.
    progress : bool
        Whether to show progress on stderr.
    """
    plan = read_study(Path(file))
    check_workers(workers, scheduler)
    out = Output(Path("build", Path(file).stem) if output is None else Path(output))
    status, failures = JobProgress(plan.runs, progress), list[Failure]()

    def fail(failure: Failure) -> None:
        failures.append(failure)
        status.say(describe_failure(failure))

    with using(device), open_workers(workers, scheduler) as pool, status.watching() as watch:
        outcomes = Engine(pool, out.store, watch).run(study_tasks(plan, fail))
    result = conclude(plan, outcomes, failures, out.store)
    with out.publishing(result) as staged:
        write_study_tables(staged, result)
        write_study_page(staged, result)
    return Results(out.folder, result)
