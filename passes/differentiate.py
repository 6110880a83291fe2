"""Reverse-mode differentiation. A gradient is more nodes, so any back end can run it."""

from __future__ import annotations

from orbitalc.graph import Node, ancestors
from orbitalc.ops.term import Term


def pull_back(result: Term, flow: Term, source: Term) -> Term:
    """The gradient of `sum(flow * result)` with respect to `source`, holding `flow` constant."""
    depends = {source.node: None}
    for node in ancestors([result.node], depends):
        if any(x in depends for x in node.sources):
            depends[node] = None
    flows: dict[Node, Term] = {result.node: flow}
    for node in reversed(depends):
        if node is source.node:
            break
        shares = node.op.gradient(flows[node], Term(node), *map(Term, node.inputs))
        for x, share in zip(node.inputs, shares, strict=False):
            if isinstance(x, Node) and x in depends:
                flows[x] = flows[x] + share if x in flows else share
    return flows[source.node]
