"""Judges a precision plan by running its exported model with real rounding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from orbitalc.analysis.envelope import Envelope
from orbitalc.analysis.logits import before_saturation
from orbitalc.analysis.rounding import with_real_rounding
from orbitalc.equivalence import Model
from orbitalc.export import to_onnx, with_free_batch
from orbitalc.frontend.onnx_runner import open_session
from orbitalc.graph import Array, Graph, Node
from orbitalc.passes.insert_qdq import without_rounding
from orbitalc.passes.precision_plan import Plan

# The largest error allowed, as a share of the largest output. Rounding alone gives about 1e-3.
FP16_TOLERANCE = 1e-2
# Usual trials get a share of it. The rest is for other trials, and for a GPU's order of summing.
_USUAL_SHARE = 1 / 3
# Near a tie, a probability moves by the error in its logit divided by this.
_LOGIT_SPAN = 4.0


class Judge:
    """Probabilities are judged by their logits, since saturated trials would hide any error."""

    def __init__(self, graph: Graph, envelope: Envelope) -> None:
        self._graph = replace(graph, outputs=tuple(map(before_saturation, graph.outputs)))
        self._trials = envelope.trials[:, None]
        model = _rounded_model(self._graph)
        self._expected = list(map(model, self._trials))
        scales = np.array([list(map(_largest, outputs)) for outputs in self._expected])
        usual, extreme = np.split(scales, [len(envelope.usual)])
        ceilings = [np.inf if y in self._graph.outputs else _LOGIT_SPAN for y in graph.outputs]
        # One trial's outputs may all be near zero by chance, so trials like it count too.
        twins = [list(map(_largest, model(twin[None]))) for twin in envelope.extreme_reversed]
        extreme[:] = np.maximum(extreme, twins)
        usual[:] = _USUAL_SHARE * np.minimum(np.maximum(usual, np.median(usual, 0)), ceilings)
        self._limits = FP16_TOLERANCE * scales
        self._order = list(range(len(self._trials)))
        self._passed: set[frozenset[Node]] = {frozenset()}

    def passes(self, plan: Plan) -> bool:
        if plan.half in self._passed:
            return True
        model = _rounded_model(plan.converted(self._graph.outputs))
        for index in self._order:
            results = model(self._trials[index]), self._expected[index], self._limits[index]
            if not all(map(_is_close, *results)):
                # The trial that failed this plan is the likeliest to fail the next.
                self._order.sort(key=index.__ne__)
                return False
        self._passed.add(plan.half)
        return True


def _rounded_model(graph: Graph) -> Model:
    """Without INT8's own rounding, whose noise would hide that of FP16."""
    model = to_onnx(with_free_batch(without_rounding(graph)))
    session = open_session(with_real_rounding(model), optimize=False)
    return lambda trials: session.run(None, {graph.input_port.name: trials})


def _largest(output: Array) -> float:
    return float(np.abs(output[np.isfinite(output)]).max(initial=0))


def _is_close(actual: Array, expected: Array, limit: float) -> bool:
    defined = np.isfinite(expected)
    return bool((np.abs(actual[defined] - expected[defined]) <= limit).all())
