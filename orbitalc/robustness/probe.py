"""The half of an attack step that knows the model: its loss at a point, and the gradient.

One graph serves every attack, so a model is compiled once. It reads:

    point    where to look
    truth    the distribution of classes to move away from
    rivals   1 for the classes to move towards, -1 for the others
    scaled   1 for the DLR loss, -1 for `logsumexp(rivals' logits) - truth . logits`

With one rival that loss is the logit margin, and with all classes it is the KL divergence up to a
constant. With all wrong classes it rises and falls with cross-entropy, but its gradient does not
underflow on a confident answer.
"""

from __future__ import annotations

from orbitalc.graph import Graph
from orbitalc.ops.term import Term, graph_of
from orbitalc.passes.differentiate import pull_back

_LEFT_OUT = -1e30


def probe_graph(model: Graph) -> Graph:
    """`model` gives one vector of logits. `margin` is the true one's lead over the best other."""
    point = Term.given("point", *model.input.shape)
    logits = Term(model.applied_to(point.node)[0])
    truth, rivals = (Term.given(name, *logits.shape) for name in ("truth", "rivals"))
    own = (logits * truth).reduced("Sum")
    margin = own - (0.5 - truth).if_negative(_LEFT_OUT, logits).reduced("Max")

    wanted = rivals.if_negative(_LEFT_OUT, logits)
    peak = wanted.reduced("Max")
    weights = (wanted - peak).apply("Exp")
    total = weights.reduced("Sum")
    loss, flow = peak + total.apply("Log") - own, weights / total - truth
    if logits.shape[0] > 2:  # DLR divides by the gap to the third logit
        scaled, ratio = Term.given("scaled", 1), -margin / (_spread(logits) + 1e-12)
        loss = scaled.if_negative(loss, ratio)
        flow = scaled.if_negative(flow, pull_back(ratio, scaled, logits))
    return graph_of(
        gradient=pull_back(logits, flow, point), loss=loss, margin=margin, logits=logits
    )


def _spread(logits: Term) -> Term:
    """The largest logit less the third largest."""
    rest = logits
    for _ in range(2):
        rest = (rest - rest.reduced("Max")).if_negative(rest, _LEFT_OUT)
    return logits.reduced("Max") - rest.reduced("Max")
