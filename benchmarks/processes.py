"""What a fresh Python process costs, with the compilers and simulators that it starts."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# A small parent in between, because a child's peak memory starts from its parent's.
_PARENT = """
import json, resource, subprocess, sys
seconds, size = map(int, sys.argv[1:3])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
resource.setrlimit(resource.RLIMIT_DATA, (size, size))
status = subprocess.run(sys.argv[3:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([status, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024]))
"""


class Cost(NamedTuple):
    status: int
    cpu_seconds: float  # user and system, summed over threads and processes
    megabytes: float  # the peak of the largest process
    wall_seconds: float
    messages: str


def python_cost(
    arguments: Sequence[str], folder: Path, cache: Path, seconds: int = 600, gigabytes: int = 10
) -> Cost:
    """Runs Python in `folder`. Each process is stopped at the limits on CPU time and memory."""
    limits = str(seconds), str(gigabytes << 30)
    command = [sys.executable, "-S", "-c", _PARENT, *limits, sys.executable, *arguments]
    environment, start = {**os.environ, "ORBITALC_CACHE": str(cache)}, time.perf_counter()
    done = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, check=True
    )
    return Cost(*json.loads(done.stdout), time.perf_counter() - start, done.stderr)
