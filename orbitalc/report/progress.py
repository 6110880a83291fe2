"""A progress bar on stderr."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orbitalc.training import Epoch, Progress


@contextmanager
def epoch_bar(title: str, shown: bool) -> Iterator[Progress | None]:
    """The bar appears with the first epoch, so a run that never trains prints nothing."""
    if not shown:
        yield None
        return
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        refresh_per_second=2,
        redirect_stdout=False,
    )
    with ExitStack() as stack:

        def advance(epoch: Epoch) -> None:
            if not bar.task_ids:
                stack.enter_context(bar).add_task("")
            status = f"loss {epoch.loss:.3f}"
            if epoch.validation_accuracy is not None:
                status += f", validation {epoch.validation_accuracy:.0%}"
            bar.update(
                bar.task_ids[0], completed=epoch.number, total=epoch.total, description=status
            )

        yield advance
