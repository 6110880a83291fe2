"""Made-up trials, for checking and measuring a model that comes without data.

Training brings the input of an ELU, a square or a softmax to about one, so the gain up to there
tells the unit that the model expects. Earlier tensors tell nothing: one layer can scale them by
any factor and the next can undo it.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from orbitalc.analysis.homogeneity import keeps_scale, weight_power
from orbitalc.data import Provenance
from orbitalc.equivalence import activations
from orbitalc.graph import Array, Graph, Node, Value
from orbitalc.ops import BatchNorm, Binary, Rearrange, Reshape, Unary

# About the standard deviation of EEG, in microvolts and in volts.
MICROVOLT_SCALE, _VOLT_SCALE = 32.0, 32.0**-3
# The gains of standardized models. Deep ReLU networks reach 100, and volts call for 10,000.
_ORDINARY_GAINS = 1 / 12, 512.0
# A size or a ratio too far from one to come from a standardized signal.
_FAR = 12.0
# Signed noise of this deviation, cut off at zero, has a mean of one level.
_LEVELS_PER_DEVIATION = 2.5
# Biases vanish beside a signal this large, and float32 still has room above it.
_OVERWHELMING = np.float32(2.0**40)


def probe_trials(graph: Graph, count: int, seed: int = 0) -> Array:
    """Signed noise in the graph's input shape, at the scale and offset that the model expects."""
    if level := Provenance.from_metadata(graph.metadata).level:
        return _noise(graph, count, seed) * np.float32(_LEVELS_PER_DEVIATION * level)
    scale, offset = input_scale(graph), _input_offset(graph)
    trials = _noise(graph, count, seed)
    trials *= np.float32(scale)
    if np.abs(offset).max() > _FAR * scale:
        trials += offset
    return trials


def spread_sample(trials: Array, most: int) -> Array:
    """At most so many, evenly from first to last."""
    return trials[np.linspace(0, len(trials) - 1, min(most, len(trials))).astype(int)]


def scale_of(trials: Array) -> dict[str, float]:
    """The median trial's, as `noise_like` takes it."""
    rows = trials.reshape(len(trials), -1).astype(float)
    return {"mean": float(np.median(rows.mean(1))), "deviation": float(np.median(rows.std(1)))}


def noise_like(scale: Mapping[str, float], graph: Graph, count: int, seed: int) -> Array:
    noise = _noise(graph, count, seed)
    return noise * np.float32(scale["deviation"]) + np.float32(scale["mean"])


def input_scale(graph: Graph) -> float:
    """The standard deviation that the model was evidently trained for, to a power of 32."""
    graph = graph.map(_without_wide_clip)
    ends = _ends_of_proportional_part(graph)
    (values,) = activations(graph, ends, _noise(graph, 1, 0) * _OVERWHELMING)
    gains = [_typical_size(value) / float(_OVERWHELMING) for value in values.values()]
    gain = statistics.geometric_mean([gain for gain in gains if 2**-32 < gain < 2**32] or [1.0])
    if _ORDINARY_GAINS[0] < gain < _ORDINARY_GAINS[1]:
        return 1.0
    # A unit that EEG is really stored in gets the benefit of the doubt.
    likely = (scale for scale in (MICROVOLT_SCALE, _VOLT_SCALE) if 1 / _FAR < scale * gain < _FAR)
    return next(likely, MICROVOLT_SCALE ** -round(math.log(gain, MICROVOLT_SCALE)))


def _noise(graph: Graph, count: int, seed: int) -> Array:
    shape = (count, *graph.input.shape)
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def _without_wide_clip(node: Node, inputs: tuple[Value, ...]) -> Node:
    """A Clip far from one on both sides only cuts artefacts off."""
    op, node = node.op, node.on(*inputs)
    bounds = op.parameters if isinstance(op, Unary) and op.kind == "Clip" else (0.0,)
    return node.source if min(map(abs, bounds)) > _FAR else node


def _ends_of_proportional_part(graph: Graph) -> list[Node]:
    """The last tensors that grow in proportion to a large input."""
    part = {graph.input: None}
    for node in graph.nodes:
        proportional = keeps_scale(node) or weight_power(node) or isinstance(node.op, BatchNorm)
        if proportional and all(source in part for source in node.sources):
            part[node] = None
    return [
        node
        for node in part
        if node in graph.outputs or any(user not in part for user in graph.users[node])
    ]


def _typical_size(value: Array) -> float:
    """The median filter's root mean square, which a few odd or dead filters do not move."""
    rows = np.square(value, dtype=float).reshape(len(value) if value.ndim > 1 else 1, -1).mean(1)
    return math.sqrt(np.median(rows[rows > 0])) if (rows > 0).any() else 0.0


def _input_offset(graph: Graph) -> Array:
    """The trial that the model's opening shifts and scales bring to zero."""
    head, zero = graph.input, np.zeros(graph.input.shape, np.float32)
    while graph.is_private(head) and _is_elementwise_affine(graph.users[head][0]):
        head = graph.users[head][0]
    opening = replace(graph, outputs=(head,))
    if not opening.constants:
        return zero
    at_zero, far_out = activations(graph, [head], np.stack([zero, zero + _OVERWHELMING]))
    with np.errstate(all="ignore"):
        offset = -at_zero[head] / (far_out[head] / _OVERWHELMING)
    return np.nan_to_num(offset, posinf=0, neginf=0).reshape(zero.shape)


def _is_elementwise_affine(node: Node) -> bool:
    op = node.op
    if isinstance(op, Binary) and node.constants and node.shape == node.source.shape:
        return op.kind in ("Add", "Sub") or bool(weight_power(node))
    return isinstance(op, BatchNorm | Reshape) or (isinstance(op, Rearrange) and not op.permutes)
