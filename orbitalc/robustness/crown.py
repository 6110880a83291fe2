"""CROWN as a transformation: from a model to graphs that bound it.

Planes and gradients describe changes from the clean trial, so no bias enters the backward pass.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from orbitalc.graph import Graph, Node, Private, Shape
from orbitalc.ops import Binary, Unary
from orbitalc.ops.bounds import AffineMap, Bounds, Fit, Interval, Nonlinear, Relaxation, total
from orbitalc.ops.term import Term
from orbitalc.passes.differentiate import Through, flows_from, gradient_shares

WAYS = ("fall", "rise")


def bounds_of(node: Node) -> Bounds:
    return node.op.bounds(Term(node), *map(Term, node.inputs))


def _spell_out(node: Node, private: Private) -> Node | None:
    return simpler.node if isinstance(simpler := bounds_of(node), Term) else None


def _restore_elu(node: Node, private: Private) -> Node | None:
    """Undoes `expand_elu`, whose parts would each be relaxed as if they were independent."""
    if node.op != Binary("Max") or len(node.sources) < 2:
        return None
    x, step = node.sources
    if step.op != Binary("Sub") or not step.constants or step.inputs[0] is not step.source:
        return None
    power, one = step.source, step.constants[0].array
    if power.op != Unary("Exp") or one.size > 1 or one.item() != 1:
        return None
    spelled = power.source.op == Unary("Clip", (-math.inf, 0.0)) and power.source.source is x
    return Unary("Elu", (1.0,))(x, name=node.name) if spelled else None


class Network:
    """A model in which each operator is affine or relaxed, unless it is among `unbounded`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.rewrite([_restore_elu, _spell_out])
        rules = {node: bounds_of(node) for node in self.graph.nodes}
        self.affine = {node: rule for node, rule in rules.items() if isinstance(rule, AffineMap)}
        self.nonlinear = {node: rule for node, rule in rules.items() if isinstance(rule, Nonlinear)}
        self.unbounded = [node for node, rule in rules.items() if rule is None]

    @cached_property
    def deep(self) -> set[Node]:
        """The nodes that have a nonlinear one between them and the trial."""
        deep: set[Node] = set()
        for node in self.graph.nodes:
            if any(x in deep or x in self.nonlinear for x in node.sources):
                deep.add(node)
        return deep

    @cached_property
    def layers(self) -> list[Node]:
        """The last sums between one nonlinear operator and the next, where intervals lose most."""
        feeding = set(self.nonlinear)
        for node in reversed(self.affine):
            if any(user in feeding and not self._sums(user) for user in self.graph.users[node]):
                feeding.add(node)
        return [x for x in self.affine if x in feeding and x in self.deep and self._sums(x)]

    def _sums(self, node: Node) -> bool:
        return node in self.affine and self.affine[node].terms > 1

    def name(self, node: Node, what: str) -> str:
        """For an input or output that passes a fact about a node between graphs."""
        return f"{self.graph.names[node]}:{what}"

    def pull_back(self, node: Node, flow: Term, through: Through) -> dict[Node, Term]:
        """The flow at `node` and at all that it depends on. `through` is for nonlinear nodes."""

        def shares(step: Node, flow: Term) -> list[Term]:
            found = (gradient_shares if step in self.affine else through)(step, flow)
            return [
                share.summed_to(x.shape) if isinstance(x, Node) else share
                for x, share in zip(step.inputs, found, strict=False)
            ]

        return flows_from({node: flow}, [self.graph.input], shares)


@dataclass(frozen=True, eq=False)
class Substitution:
    """A lower bound for any change of the input: `constant`, plus `gradient` times the change.

    Each of `bends` takes off its factors times the squared change of its node.
    """

    constant: Term
    gradient: Term
    bends: Sequence[tuple[Node, Term]]


class Enclosure:
    """Intervals for every node, over the ball around the input `trial`.

    Each of `limited` has two more inputs: how far it is known to `fall` and to `rise` at most.
    """

    def __init__(self, network: Network, eps: float, limited: Iterable[Node] = ()) -> None:
        self.network, self.eps = network, eps
        source, limited = network.graph.input, set(limited)
        trial = Term.given("trial", *source.shape)
        self.intervals = {source: Interval.around(trial, trial, trial * 0.0 + eps)}
        self.relaxations: dict[Node, Relaxation] = {}
        self.roundings: dict[Node, Term] = {}
        for node in network.graph.nodes:
            if node in network.affine:
                image, rounding = network.affine[node].image(node, self._inputs(node))
            else:
                relaxed = self.relaxations[node] = self.relaxed(node, "tangent")
                image, rounding = relaxed.image, relaxed.rounding
            self.intervals[node] = self._limited(node, image) if node in limited else image
            if rounding:
                self.roundings[node] = rounding

    def _inputs(self, node: Node) -> list[Interval]:
        return [self.intervals[x] for x in node.sources]

    def _limited(self, node: Node, x: Interval) -> Interval:
        fall, rise = (Term.given(self.network.name(node, way), *node.shape) for way in WAYS)
        return Interval.between(
            x.clean, x.low.at_least(x.clean - fall), x.high.at_most(x.clean + rise)
        )

    def relaxed(self, node: Node, fit: Fit) -> Relaxation:
        return self.network.nonlinear[node].relax(fit, *self._inputs(node))

    def least(self, weights: Term) -> Term:
        """A lower bound on the sum of the logits times `weights`."""
        logits = self.intervals[self.network.graph.outputs[0]].clean
        bound = self.substitute(weights, logits, self.relaxations)
        return bound.constant - sum_of([abs(bound.gradient)]) * self.eps

    def substitute(
        self, weights: Term, logits: Term, relaxations: Mapping[Node, Relaxation]
    ) -> Substitution:
        """Goes back from the `logits` of the point that the planes were fitted at."""
        parts, bends = [weights * logits], []

        def through(node: Node, flow: Term) -> list[Term]:
            lower, upper = relaxations[node].lower, relaxations[node].upper
            positive = flow.apply("Relu")
            negative = flow - positive
            for share, plane in ((positive, lower), (negative, upper)):
                if isinstance(plane.offset, Term):
                    parts.append(share * plane.offset)
                if plane.curvature:
                    bends.append((node.source, abs(share * plane.curvature)))
            return [
                flow * below if below is above else positive * below + negative * above
                for below, above in zip(lower.slopes, upper.slopes, strict=True)
            ]

        graph = self.network.graph
        flows = self.network.pull_back(graph.outputs[0], weights, through)
        losses = [abs(flows[node]) * rounding for node, rounding in self.roundings.items()]
        constant = sum_of(parts) - sum_of(losses) if losses else sum_of(parts)
        return Substitution(constant, flows[graph.input], bends)


def sum_of(terms: Sequence[Term]) -> Term:
    """Of every element. Terms of one shape are added first, which saves reductions."""
    by_shape: dict[Shape, list[Term]] = {}
    for term in terms:
        by_shape.setdefault(term.shape, []).append(term)
    sums = (total(alike) for alike in by_shape.values())
    return total([x.reshaped(x.node.size).reduced("Sum") for x in sums])
