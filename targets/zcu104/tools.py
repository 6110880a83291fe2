"""Runs Verilator and Yosys on a design's files, and keeps what they make in the user's cache."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from orbitalc.errors import MissingToolError
from orbitalc.targets.cache import cached_file
from orbitalc.waiting import slow_step


def made_by(
    command: Sequence[str], files: Mapping[str, str], product: str, extra: Sequence[str] = ()
) -> Path:
    """The file `product`, which the command makes beside `files`. `extra` cannot change it."""
    program = shutil.which(command[0])
    if program is None:
        raise MissingToolError(f"{command[0]} was not found; on Debian: apt install {command[0]}")

    def build(folder: Path) -> list[Path]:
        # Verilator's makefiles refuse a path with a space, which the cache's may have.
        with tempfile.TemporaryDirectory() as scratch:
            for name, text in files.items():
                Path(scratch, name).write_text(text, encoding="ascii")
            run_tool([*command, *extra], scratch)
            return [Path(shutil.move(Path(scratch, product), folder))]

    identity = repr((run_tool([program, "-V"], None), command, files)).encode()
    return cached_file("zcu104", identity, Path(product).suffix, build)


def run_tool(command: Sequence[str], folder: str | None) -> str:
    with slow_step(f"Running {Path(command[0]).name}, once for each design; it can take minutes"):
        result = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace"
        )
    if result.returncode:
        raise MissingToolError(f"{command[0]} failed: {(result.stderr or result.stdout)[:800]}")
    return result.stdout
