"""A schedule's machine code and all that launching it needs, as one file in the cache."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from orbitalc.codegen.gpu.program import Launch, Layout
from orbitalc.targets.cuda.nvrtc import Binary


@dataclass(frozen=True)
class Build:
    binary: Binary
    reserved: int  # the registers that its tiles leave free
    launches: Sequence[Launch]
    layout: Layout

    def save(self, path: Path) -> None:
        image, *usage = astuple(self.binary)
        facts = json.dumps([usage, self.reserved, [*map(astuple, self.launches)]])
        np.savez(path, facts, np.frombuffer(image, np.uint8), self.layout.single, self.layout.half)

    @classmethod
    def load(cls, path: Path) -> Build:
        with np.load(path) as stored:
            facts, image, single, half = stored.values()
        usage, reserved, launches = json.loads(facts.item())
        binary = Binary(image.tobytes(), *usage)
        return cls(binary, reserved, [Launch(*x) for x in launches], Layout(single, half))
