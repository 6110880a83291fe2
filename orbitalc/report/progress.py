"""Progress bars on stderr."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from orbitalc.training import Epoch, Progress

if TYPE_CHECKING:
    from rich.console import Console


def stderr_console(**settings: Any) -> Console:
    """rich draws in a notebook only with ipywidgets, but a notebook can redraw a line of text."""
    from rich.console import Console

    console = Console(stderr=True, **settings)
    if console.is_jupyter:
        return Console(stderr=True, force_jupyter=False, force_terminal=True, width=100, **settings)
    return console


@contextmanager
def status_bar(title: str, shown: bool) -> Iterator[Callable[[str, int, int], None] | None]:
    """Gives a function of a status, the count done and the total. Its first call shows the bar."""
    if not shown:
        yield None
        return
    from rich import progress

    bar = progress.Progress(
        progress.TextColumn(title),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr_console(),
        refresh_per_second=2,
        redirect_stdout=False,
    )
    with ExitStack() as stack:

        def advance(status: str, done: int, total: int) -> None:
            if not bar.task_ids:
                stack.enter_context(bar).add_task(status, total=total)
            bar.update(bar.task_ids[0], completed=done, total=total, description=status)

        yield advance


@contextmanager
def epoch_bar(title: str, shown: bool) -> Iterator[Progress | None]:
    with status_bar(title, shown) as advance:

        def show(epoch: Epoch) -> None:
            status = f"loss {epoch.loss:.3f}"
            if epoch.validation_accuracy is not None:
                status += f", validation {epoch.validation_accuracy:.0%}"
            if advance:
                advance(status, epoch.number, epoch.total)

        yield show if advance else None
