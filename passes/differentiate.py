"""Reverse-mode differentiation. A gradient is more nodes, so any back end can run it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from orbitalc.graph import Node, ancestors
from orbitalc.ops.term import Term

# From a node and the flow at its result, the flow at each input.
Through = Callable[[Node, Term], Sequence[Term]]


def pull_back(result: Term, flow: Term, source: Term) -> Term:
    """The gradient of `sum(flow * result)` with respect to `source`, holding `flow` constant."""
    return flows_from({result.node: flow}, [source.node])[source.node]


def gradient_shares(node: Node, flow: Term) -> Sequence[Term]:
    return node.op.gradient(flow, Term(node), *map(Term, node.inputs))


def flows_from(
    results: Mapping[Node, Term], sources: Sequence[Node], through: Through = gradient_shares
) -> dict[Node, Term]:
    """The same for several results, at the sources and at every node between."""
    depends: dict[Node, None] = {}
    for node in ancestors(results):
        if node in sources or any(x in depends for x in node.sources):
            depends[node] = None
    flows = dict(results)
    for node in reversed(depends):
        if not any(x in depends for x in node.sources):
            continue
        for x, share in zip(node.inputs, through(node, flows[node]), strict=False):
            if isinstance(x, Node) and x in depends:
                flows[x] = flows[x] + share if x in flows else share
    return flows
