"""The exact passes that make inference cheaper, in their order."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from orbitalc.graph import Graph
from orbitalc.passes.drop_dropout import drop_dropout
from orbitalc.passes.fold_affine import fold_affine
from orbitalc.passes.merge_linear import merge_linear
from orbitalc.passes.reorder_convolutions import reorder_convolutions

REWRITES: tuple[Callable[[Graph], Graph], ...] = (
    drop_dropout,
    fold_affine,
    reorder_convolutions,
    merge_linear,
)


def rewritten(graph: Graph) -> Graph:
    return reduce(lambda so_far, rewrite: rewrite(so_far), REWRITES, graph)
