"""Tells the user about a step that takes long and has nothing to count."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

_Given = ParamSpec("_Given")
_Result = TypeVar("_Result")
FIRST_NOTICE_S, LATER_NOTICES_S = 4.0, 30.0
_shown = ContextVar("shown", default=True)
# What the running steps do, with the innermost last.
_steps = ContextVar[list[str] | None]("steps", default=None)


def quiet_without_progress(function: Callable[_Given, _Result]) -> Callable[_Given, _Result]:
    """Makes the function's `progress=False` silence every slow step under it."""

    @wraps(function)
    def call(*arguments: _Given.args, **options: _Given.kwargs) -> _Result:
        token = _shown.set(bool(options.get("progress", True)))
        try:
            return function(*arguments, **options)
        finally:
            _shown.reset(token)

    return call


@contextmanager
def slow_step(doing: str) -> Iterator[None]:
    """Says on stderr what is going on, unless it ends soon. An inner step speaks for its outer one.

    Plain lines suit a terminal, a log and a notebook alike, and do not fight with a progress bar.
    """
    steps = _steps.get() or []
    steps.append(doing)
    # PyTorch's export mutes sys.stderr, so the stream is taken before that.
    stream, start, ended = sys.stderr, time.monotonic(), threading.Event()

    def announce() -> None:
        delay = FIRST_NOTICE_S
        while not ended.wait(delay):
            if steps[-1:] == [doing]:
                print(f"{doing} ({time.monotonic() - start:.0f} s so far)", file=stream, flush=True)
                delay = LATER_NOTICES_S

    token = _steps.set(steps)
    if _shown.get():
        threading.Thread(target=announce, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        steps.pop()
        _steps.reset(token)
