"""Judges a precision plan by running its exported model with real rounding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
# The mean error in one class's lead over another, as a share of the lead's standard deviation. If
# the lead is normal and centred on zero, which is the worst case, 0.08% of trials change class.
_LEAD_ERROR = 2e-3
# A class that is this many deviations behind the best does not contend.
_OUT_OF_REACH = 6.0


class Judge:
    """Probabilities are judged by their logits, since saturated trials would hide any error."""

    def __init__(self, graph: Graph, envelope: Envelope) -> None:
        self._graph = replace(graph, outputs=tuple(map(before_saturation, graph.outputs)))
        self._trials = envelope.trials[:, None]
        model = _rounded_model(self._graph)
        self._expected = list(map(model, self._trials))
        scales = np.array([list(map(_largest, outputs)) for outputs in self._expected])
        usual = scales[: len(envelope.usual)]
        ceilings = [np.inf if y in self._graph.outputs else _LOGIT_SPAN for y in graph.outputs]
        usual[:] = _USUAL_SHARE * np.minimum(np.maximum(usual, np.median(usual, 0)), ceilings)
        self._limits = FP16_TOLERANCE * scales
        self._usual, self._order = range(len(usual)), list(range(len(self._trials)))
        self._in_microvolts = envelope.in_microvolts[:, None]
        units = self._expected[: len(usual)], map(model, self._in_microvolts)
        self._scores = _scores(*units)
        self._passed: set[frozenset[Node]] = {frozenset()}

    def passes(self, plan: Plan) -> bool:
        if plan.half in self._passed:
            return True
        model = _rounded_model(plan.converted(self._graph.outputs))
        actual = {}
        for index in self._order:
            actual[index] = model(self._trials[index])
            if not all(map(_is_close, actual[index], self._expected[index], self._limits[index])):
                # The trial that failed this plan is the likeliest to fail the next.
                self._order.sort(key=index.__ne__)
                return False
        units = (actual[index] for index in self._usual), map(model, self._in_microvolts)
        if not _keeps_classes(_scores(*units), self._scores):
            return False
        self._passed.add(plan.half)
        return True


def _rounded_model(graph: Graph) -> Model:
    """Without INT8's own rounding, whose noise would hide that of FP16."""
    model = to_onnx(with_free_batch(without_rounding(graph)))
    session = open_session(with_real_rounding(model), optimize=False)
    return lambda trials: session.run(None, {graph.input_port.name: trials})


def _scores(*units: Iterable[Sequence[Array]]) -> list[Array]:
    """The first output on all trials, for each unit that has some."""
    firsts = ([outputs[0] for outputs in unit] for unit in units)
    return [np.concatenate(rows).astype(float) for rows in firsts if rows]


def _keeps_classes(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    """An error that is small beside the scores still decides where they hardly vary.

    Each unit is judged alone. A class that contends in one counts in all, because noise varies
    less than EEG does, and so can hide a rival.
    """
    if len(first := expected[0]) < 2 or first[0].size != max(first.shape[1:], default=1):
        return True
    with np.errstate(invalid="ignore"):
        wanted = np.stack([_leads(scores, scores) for scores in expected])
        errors = np.abs(np.stack(list(map(_leads, actual, expected))) - wanted).mean(1)
        spread = wanted.std(1, ddof=1)
        near = np.abs(wanted.mean(1)) < _OUT_OF_REACH * spread
    if wanted.shape[2] > 1:  # the best class contends wherever it has a rival
        near |= ~wanted.any(1) & near.any(1, keepdims=True)
    contends = near.any(0)
    return bool((errors[:, contends].sum(1) <= _LEAD_ERROR * spread[:, contends].sum(1)).all())


def _leads(scores: Array, expected: Array) -> Array:
    """Of the class that is best on average, over each class. A lone score is its own lead."""
    rows = scores.reshape(len(scores), -1)
    if rows.shape[1] == 1:
        return rows
    leads: Array = rows[:, [expected.reshape(rows.shape).mean(0).argmax()]] - rows
    return leads


def _largest(output: Array) -> float:
    return float(np.abs(output[np.isfinite(output)]).max(initial=0))


def _is_close(actual: Array, expected: Array, limit: float) -> bool:
    defined = np.isfinite(expected)
    return bool((np.abs(actual[defined] - expected[defined]) <= limit).all())
