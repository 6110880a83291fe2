"""Quantizes any graph: by calibration alone, which needs no torch, or with QAT after it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orbitalc.analysis.calibration import Peaks, measure_peaks
from orbitalc.errors import InputError
from orbitalc.graph import Array, Graph, Node
from orbitalc.ops import Quantize
from orbitalc.ops.quantization import is_quantized
from orbitalc.passes.choose_int8 import choose_int8
from orbitalc.passes.eliminate_reformats import eliminate_reformats
from orbitalc.passes.insert_qdq import (
    insert_qdq,
    quantizable,
    with_weights_on_grid,
    without_quantizers,
)
from orbitalc.passes.rewrites import rewritten
from orbitalc.training.examples import Examples
from orbitalc.training.history import History, Progress
from orbitalc.training.recipes import Recipe

QAT_METHODS = ("none", "auto", "clean", "trades")
_JUDGED_TRIALS = 32


def tensorrt_objection(graph: Graph) -> str | None:
    """Why a quantized model cannot keep its own steps."""
    for node in graph.nodes:
        if isinstance(node.op, Quantize) and node.op.zero_point:
            return f"TensorRT cannot take the zero point of {node.name!r}, which is not 0"
        if isinstance(node.op, Quantize) and node.constants[0].array.size > 1:
            return f"TensorRT cannot take the scales of {node.name!r}, one for each channel"
    return None


def keeps_its_steps(graph: Graph) -> bool:
    return is_quantized(graph) and not tensorrt_objection(graph)


def in_float(graph: Graph) -> Graph:
    """Rewritten, since quantizers may have stood in the way."""
    return rewritten(without_quantizers(graph))


def mixed(graph: Graph, trials: Array) -> Graph:
    """The layers that it came with in INT8, or else those that pay, calibrated on the trials."""
    if keeps_its_steps(graph):
        return with_weights_on_grid(eliminate_reformats(rewritten(graph)))
    graph = eliminate_reformats(in_float(graph))
    peaks = _peaks(graph, trials)
    return insert_qdq(graph, choose_int8(graph, peaks, trials), peaks)


def all_int8(graph: Graph, trials: Array) -> Graph:
    """As the ORBITAL paper has it: every layer of a float graph, with none respelled."""
    return insert_qdq(graph, quantizable(graph), _peaks(graph, trials))


def _peaks(graph: Graph, trials: Array) -> dict[Node, Peaks]:
    if not (layers := quantizable(graph)):
        raise InputError("the model has no convolution or dense layer to quantize")
    return measure_peaks(graph, [layer.source for layer in layers], trials)


@dataclass(frozen=True)
class Qat:
    """The trials and settings of quantization-aware training."""

    fitting: Examples
    validation: Examples
    recipe: Recipe
    eps: float
    seed: int
    progress: Progress | None = None

    def train(self, graph: Graph, teacher: Graph, method: str) -> tuple[Graph, History]:
        """Fine-tunes a calibrated graph with the `clean` or `trades` loss, after a float one."""
        from orbitalc.training.loop import fit
        from orbitalc.training.qat import qat_lesson
        from orbitalc.training.trades import with_trades

        lesson = qat_lesson(graph, teacher, self.fitting, self.recipe, method, self.seed)
        validation = self.validation
        if method == "trades":
            lesson = with_trades(lesson, self.recipe.trades, self.eps, self.seed)
        elif self.recipe.adaptive and not validation:
            # Likeness to the teacher needs no labels, and training sees only changed trials.
            validation = self.fitting.sample(_JUDGED_TRIALS, np.random.default_rng(self.seed))
        return fit(graph, self.fitting, validation, lesson, self.seed, self.progress)
