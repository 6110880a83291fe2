"""Removes Dropout, which does nothing at inference and stands between layers that could fuse."""

from __future__ import annotations

from orbitalc.graph import Graph
from orbitalc.ops import Dropout
from orbitalc.passes.canonicalize import canonicalize


def drop_dropout(graph: Graph) -> Graph:
    bare = graph.rewrite([lambda node, _: node.source if isinstance(node.op, Dropout) else None])
    return graph if bare is graph else canonicalize(bare)
