"""Decides which threads run a trial, and where its intermediates live.

`fused`   one block, with everything in its shared memory
`spread`  many blocks in one launch, which meet at barriers and pass data through the cache
`staged`  one launch for each phase, for many trials that are too big for shared memory
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from orbitalc.codegen.arena import Arena
from orbitalc.codegen.gpu.device import Gpu, Team
from orbitalc.codegen.gpu.lowering import GpuProgram
from orbitalc.codegen.gpu.phases import Phase, arena_of, phases_of

# With this many threads on a multiprocessor, each has the 128 registers that large tiles need.
_THREADS, _MOST_RESIDENT = 512, 4
_STAGED_TEAM = Team("launch", 1, 128, 4)
_SPREAD_THREADS = 384
_LARGEST_WORKSPACE, _LONGEST_GRID = 2**29, 65535
# A trial's workspace starts with its barrier's counter, which has a cache line to itself.
ARENA_START = 128
# Instructions that a multiprocessor gets through in a cycle, and the cycles from one phase to the
# next, with the wait for its first loads.
_WORK_PER_CYCLE = 80
_PHASE_CYCLES = {"block": 400, "cluster": 1200, "grid": 2400, "launch": 4000}


@dataclass(frozen=True, eq=False)
class Schedule:
    team: Team
    phases: Sequence[Phase]
    arena: Arena
    best_up_to: int = 0  # trials, for a schedule that is only for a few

    @property
    def name(self) -> str:
        return {"block": "fused", "launch": "staged"}.get(self.team.barrier, "spread")

    @property
    def workspace_bytes(self) -> int:
        """Of global memory, for each trial."""
        size = ARENA_START + 4 * self.arena.size
        return 0 if self.team.barrier == "block" else size + -size % ARENA_START

    @property
    def at_once(self) -> int:
        """The most trials in one launch. All blocks at a grid barrier must be running."""
        if self.team.barrier == "grid":
            return 1
        return max(min(_LARGEST_WORKSPACE // max(self.workspace_bytes, 1), _LONGEST_GRID), 1)

    def cycles(self, gpu: Gpu, trials: int) -> float:
        """A rough time, good enough to choose between schedules."""
        team, work = self.team, sum(step.work for phase in self.phases for step in phase)
        waiting, working = len(self.phases) * _PHASE_CYCLES[team.barrier], work / _WORK_PER_CYCLE
        if team.barrier == "launch":
            return waiting + working * trials / gpu.multiprocessors
        # Clusters do not reach across a chip's partitions, so some multiprocessors stay idle.
        teams = max(gpu.multiprocessors // team.blocks - (team.barrier == "cluster"), 1)
        return -(-trials // teams) * (waiting + working / team.blocks)


def schedules_of(program: GpuProgram, gpu: Gpu) -> list[Schedule]:
    """The one for the lowest latency, if it is not also the one for large batches, and that."""
    phases = phases_of(program, eager=True)
    staged = Schedule(_STAGED_TEAM, phases, arena_of(program, phases))
    batched = _fused(program, gpu, staged) or staged
    teams = [Team("grid", gpu.multiprocessors, _SPREAD_THREADS, 1)]
    if gpu.largest_cluster > 1:
        teams.append(Team("cluster", gpu.largest_cluster, _SPREAD_THREADS, 1))
    spread = min((replace(staged, team=team) for team in teams), key=lambda x: x.cycles(gpu, 1))
    counts = range(1, gpu.multiprocessors + 1)
    wins = [*takewhile(lambda n: spread.cycles(gpu, n) < batched.cycles(gpu, n), counts)]
    return [replace(spread, best_up_to=wins[-1]), batched] if wins else [batched]


def _fused(program: GpuProgram, gpu: Gpu, eager: Schedule) -> Schedule | None:
    """Branches run side by side, unless fewer blocks would then fit on a multiprocessor."""

    def resident(schedule: Schedule) -> int:
        blocks = min(gpu.resident_blocks(4 * schedule.arena.size), _MOST_RESIDENT)
        return blocks and 2 ** (blocks.bit_length() - 1)

    phases = phases_of(program, eager=False)
    best = max(eager, replace(eager, phases=phases, arena=arena_of(program, phases)), key=resident)
    blocks = resident(best)
    return replace(best, team=Team("block", 1, _THREADS // blocks, blocks)) if blocks else None
