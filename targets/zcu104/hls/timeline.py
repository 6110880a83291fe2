"""Plays one trial through the engines and their FIFOs, step by step, to estimate its cycles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from orbitalc.ops import Window
from orbitalc.targets.zcu104.hls.engines import Engine
from orbitalc.targets.zcu104.hls.stages import Add, Input, Pad, Sliding, Stage

# A step's way through one stage's pipeline registers and its FIFO.
_STAGE_LATENCY = 16
_SPARE_STEPS = 2


def fifo_depth(reader: Stage) -> int:
    """Of each FIFO into a stage.

    A sum's hold a whole trial, so a branch that runs ahead never blocks the one that it waits for.
    """
    if isinstance(reader, Add):
        return reader.steps + _SPARE_STEPS
    return _SPARE_STEPS + (reader.window.stride if isinstance(reader, Sliding) else 1)


@dataclass
class _Fifo:
    """The cycle in which each step went in, and that in which it came out."""

    depth: int
    written: list[int] = field(default_factory=list)
    taken: list[int] = field(default_factory=list)


def trial_cycles(engines: Sequence[Engine]) -> int:
    """From a trial's first beat to its last score, if the DMA never pauses."""
    inputs = {x.stage: [_Fifo(fifo_depth(x.stage)) for _ in x.stage.sources] for x in engines}
    outputs: dict[Stage, list[_Fifo]] = {stage: [] for stage in inputs}
    for stage, fifos in inputs.items():
        for source, fifo in zip(stage.sources, fifos, strict=True):
            outputs[source].append(fifo)
    last = engines[-1].stage
    outputs[last].append(results := _Fifo(last.steps))
    running = [_process(x, inputs[x.stage], outputs[x.stage]) for x in engines]
    while running:
        moves = [next(process, None) for process in running]
        if not any(moves) and None not in moves:
            raise RuntimeError("the FIFOs are too shallow, and the stages wait for each other")
        running = [x for x, moved in zip(running, moves, strict=True) if moved is not None]
    return results.written[-1] + _STAGE_LATENCY * len(engines) + last.steps * last.channels


def _process(engine: Engine, inputs: list[_Fifo], outputs: list[_Fifo]) -> Iterator[bool]:
    """Yields whenever it must wait, and says whether it has moved since the last time."""
    now, moved, reading, writing = 0, False, engine.read_cycles, engine.write_cycles
    for reads, writes in _turns(engine.stage):
        for fifo in inputs if reads else ():
            while len(fifo.taken) == len(fifo.written):
                yield moved
                moved = False
            now, moved = max(now, fifo.written[len(fifo.taken)]), True
            fifo.taken.append(now)
        now += reading + writing * writes
        for fifo in outputs if writes else ():
            while (leaving := len(fifo.written) - fifo.depth) >= len(fifo.taken):
                yield moved
                moved = False
            now, moved = max(now, fifo.taken[leaving]) if leaving >= 0 else now, True
            fifo.written.append(now)


def _turns(stage: Stage) -> list[tuple[bool, bool]]:
    """For each turn of its loop, whether it takes a step and whether it gives one."""
    if isinstance(stage, Input):
        return [(False, True)] * stage.steps
    if isinstance(stage, Pad):
        edge, kept = (stage.crops, not stage.crops), min(stage.steps, stage.source.steps)
        return [edge] * abs(stage.ahead) + [(True, True)] * kept + [edge] * abs(stage.behind)
    window = stage.window if isinstance(stage, Sliding) else Window()
    starts = range(1 - window.span, stage.source.steps + 1 - window.span)
    return [(True, start >= 0 and not start % window.stride) for start in starts]
