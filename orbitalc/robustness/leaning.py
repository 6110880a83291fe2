"""A bound that is exact at the corner of the ball where the margin is lowest.

A chord lets every element of a layer sit at its own worst end at once, although the worst change
is nearly decided by the gradient's signs. So this bound is fitted at a point that leans towards
that corner, with parabolas for the first nonlinear operators. For weights w and a change d from
that point, Cauchy and Schwarz give

    (sum w d)^2 <= (sum |w|) (sum |w| d^2)

which leaves one small problem for each sample: whether it gains more by crossing to the other side
of the ball than the gradient takes. This is the alpha-BB underestimator of global optimization.
"""

from __future__ import annotations

from dataclasses import replace

from orbitalc.graph import Graph, Node
from orbitalc.ops.bounds import Relaxation, applied
from orbitalc.ops.term import Term, graph_of
from orbitalc.passes.differentiate import pull_back
from orbitalc.robustness.crown import Enclosure, sum_of

_TINY = 1e-30


def leaning_graph(enclosure: Enclosure) -> Graph:
    """Bounds the logits times `contest`, from the point `trial + eps * lean`.

    Any lean gives a bound, `lead`. `next_lean` is a better one, and `hope` guesses what that gives.
    `upright` is the bound from chords, which wins where parabolas fit badly, as they do a ReLU.
    """
    network, eps = enclosure.network, enclosure.eps
    source, (logits,) = network.graph.input, network.graph.outputs
    lean = Term.given("lean", *source.shape)
    values = {source: enclosure.intervals[source].clean + lean * eps}
    spreads = {source: Term.given("spread", *source.shape)}
    relaxations: dict[Node, Relaxation] = {}
    for node in network.graph.nodes:
        values[node] = applied(node, [values[x] for x in node.sources])
        if node in network.nonlinear:
            inputs = (replace(enclosure.intervals[x], clean=values[x]) for x in node.sources)
            fit = "tangent" if node in network.deep else "curved"
            relaxations[node] = network.nonlinear[node].relax(fit, *inputs)
            values[node] = relaxations[node].image.clean
        elif node not in network.deep:
            spreads[node] = network.affine[node].absolute(*(spreads[x] for x in node.sources))
    contest = Term.given("contest", logits.size)
    bound = enclosure.substitute(contest, values[logits], relaxations)

    # Each square is charged in full, and `pull` is the part of that which each sample answers for.
    constant, gradient, pull = bound.constant, bound.gradient, lean * 0.0
    for node, factors in bound.bends:
        radius = enclosure.intervals[node].radius
        weighted = factors * radius
        constant -= sum_of([weighted * radius])
        pull += pull_back(spreads[node], weighted, spreads[source])

    def exposure(lean: Term) -> Term:
        return abs(gradient + pull * lean * 2.0) + pull * lean * lean

    better = (gradient / (pull * -2.0).at_most(-_TINY)).apply("Clip", -1.0, 1.0)
    start = constant - sum_of([gradient * lean]) * eps
    lead, hope = (start - sum_of([exposure(x)]) * eps for x in (lean, better))
    return graph_of(upright=enclosure.least(contest), lead=lead, hope=hope, next_lean=better)
