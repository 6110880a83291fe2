"""A decoder's frozen front end with an SPLR head, in Python. The chip computes exactly this."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from orbitalc.data import Provenance
from orbitalc.errors import ModelError
from orbitalc.graph import FLOAT32, Array, Constant, Graph
from orbitalc.ops import Linear, Round
from orbitalc.ops.layout import reshape
from orbitalc.ops.term import Term
from orbitalc.splr.head import LEVEL_BITS, SplrHead
from orbitalc.splr.model import Elm
from orbitalc.splr.readout import Readout
from orbitalc.splr.storage import HEAD_KEY, elm_record, stored_elm
from orbitalc.targets.zcu104.driver import warn_of_saturation
from orbitalc.targets.zcu104.hls.calibration import tail_of
from orbitalc.targets.zcu104.hls.formats import Format
from orbitalc.targets.zcu104.hls.network import METADATA_KEY, Network, stored_network
from orbitalc.targets.zcu104.hls.plan import Plan
from orbitalc.targets.zcu104.hls.stages import Mix, Slot

_LEVEL_FORMAT, _WEIGHT_BITS = Format(LEVEL_BITS, 0), 16


@dataclass(frozen=True, eq=False)
class AdaptiveDecoder:
    """`front_end` gives the signed levels that `elm` takes.

    `in_floats` gives the same levels, unrounded, and `tail` turns logits into the model's output.
    """

    front_end: Network
    elm: Elm
    in_floats: Graph
    tail: Graph

    @classmethod
    def fit(
        cls, plan: Plan, frozen: Network, trials: Array, labels: Array
    ) -> tuple[AdaptiveDecoder, bool]:
        """Also says whether the classifier was fitted anew. Saturating trials are left out."""
        last = frozen.output
        assert isinstance(last, Mix)
        given = last.source
        whole, flags = replace(frozen, stages=frozen.stages[:-1])(trials)
        usable = ~flags.any(1)
        features = whole[usable].reshape(-1, given.steps, given.channels) * given.format.unit
        weights, biases = _classifier(last)
        head = SplrHead.fit(features, weights, biases, labels[usable], frozen.identity)
        matrix = head.weights.reshape(given.steps, 1, given.channels, -1)
        slot = Slot(last.name, last.sources, _WEIGHT_BITS, _LEVEL_FORMAT.top)
        levels = Mix.of(slot, last.window, matrix, head.biases)
        stages = *frozen.stages[:-1], replace(levels, format=_LEVEL_FORMAT)
        front_end = replace(frozen, stages=stages, feeds_head=True)
        source = plan.layers[-1].node.source
        rows = head.weights[plan.views[source].places.ravel()]
        projected = Linear()(
            reshape(source, (source.size,)),
            Constant(np.ascontiguousarray(rows.T, FLOAT32), "projection.weight", "fixed"),
            Constant(head.biases.astype(FLOAT32), "projection.bias", "fixed"),
            name="projection",
        )
        in_floats = replace(plan.graph, outputs=(projected,))
        return cls(front_end, head.elm, in_floats, tail_of(plan.graph)), head.refitted

    @classmethod
    def stored_in(cls, graph: Graph) -> AdaptiveDecoder:
        """From what `graph` gave, whatever exact passes have run on it since."""
        front_end, elm = stored_network(graph.metadata), stored_elm(graph.metadata, HEAD_KEY)
        rounded = [node for node in graph.nodes if isinstance(node.op, Round)]
        sizes = {front_end.output_size, *elm.layer.shape, *(node.size for node in rounded)}
        ends = front_end.shape, front_end.output.format, front_end.feeds_head
        if len(rounded) != 1 or len(sizes) != 1 or ends != (graph.input.shape, _LEVEL_FORMAT, True):
            raise ModelError("the model's head does not fit its front end")
        levels = Term(rounded[0].source).reshaped(front_end.output_size) - elm.levels.offset
        return cls(front_end, elm, replace(graph, outputs=(levels.node,)), tail_of(graph))

    @property
    def readout(self) -> Readout:
        return self.elm.readout

    def scores(self, trials: Array) -> Array:
        return self.elm.scores(self._levels(trials)[0])

    def learn(self, trials: Array, labels: Array) -> Array:
        """Returns each answer from before its trial was learned. A saturated one is not learned."""
        (levels, saturated), answers = self._levels(trials), np.zeros(len(trials), np.int64)
        for skips, run in groupby(range(len(trials)), saturated.__getitem__):
            some = levels[rows := list(run)]
            answers[rows] = (
                self.elm.scores(some).argmax(1) if skips else self.elm.learn(some, labels[rows])
            )
        return answers

    def graph(self, provenance: Provenance) -> Graph:
        """The model in floats, which any runtime can run, with the exact one in its metadata."""
        (scores,) = self.elm.graph().applied_to(self.in_floats.outputs[0])
        if self.tail.input.size == 1:
            lead = Constant(np.array([[-1, 1]], FLOAT32), "lead", "fixed")
            scores = Linear()(scores, lead, name="lead")
        outputs = self.tail.applied_to(reshape(scores, self.tail.input.shape))
        records = {METADATA_KEY: self.front_end.record, HEAD_KEY: elm_record(self.elm)}
        metadata = {**self.in_floats.metadata, **provenance.to_metadata(), **records}
        return replace(self.in_floats, outputs=outputs, metadata=metadata)

    def _levels(self, trials: Array) -> tuple[Array, Array]:
        levels, flags = self.front_end(trials)
        warn_of_saturation(flags, [stage.name for stage in self.front_end.watched])
        return levels, flags.sum(1) > 0


def require_classifier(plan: Plan) -> None:
    last = plan.layers[-1]
    source, is_dense = last.sources[0], last.steps == 1 and "weights" in last.parts
    if not (is_dense and last.parts["window"].taps == source.steps and source.sources):
        raise ModelError(
            "the head replaces a decoder's last linear layer, and keeps the layers before it; "
            f"this model ends in {last.node.name} ({last.node.op.title}), or has no other layers"
        )


def _classifier(stage: Mix) -> tuple[Array, Array]:
    """Steps x filters x classes, and the biases. A single score is class 1's against class 0."""
    taps, groups, depth, made = stage.weights.shape
    whole = np.einsum("tgdm,gh->tgdhm", stage.weights, np.eye(groups))
    weights = whole.reshape(taps, groups * depth, groups * made) * stage.weight_format.unit
    first = int(stage.channels == 1)
    biases = np.pad(stage.biases * stage.exact_format.unit, (first, 0))
    return np.pad(weights, ((0, 0), (0, 0), (first, 0))), biases
