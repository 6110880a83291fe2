"""Physical pruning: chooses filters, then rebuilds the graph with smaller dense tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from orbitalc.analysis.groups import Dependencies, Group
from orbitalc.errors import InputError
from orbitalc.graph import Array, Constant, Graph, Node, Value
from orbitalc.ops.base import Kept


@dataclass(frozen=True)
class Budget:
    """How far to prune. `widths` names groups; the others lose `share` of their filters."""

    share: float = 0.0
    widths: Mapping[str, int] = field(default_factory=dict)
    multiple: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.share < 1:
            hint = f"; for {self.share:g}% use {self.share / 100:g}" if 1 < self.share < 100 else ""
            raise InputError(f"prune must be at least 0 and below 1, not {self.share:g}{hint}")
        if self.multiple < 1:
            raise InputError(f"widths cannot be rounded to a multiple of {self.multiple}")

    def __bool__(self) -> bool:
        return bool(self.share or self.widths or self.multiple > 1)

    def width(self, group: Group) -> int:
        if group.name in self.widths:
            return self.widths[group.name]
        wanted = round(group.width * (1 - self.share) / self.multiple, 9)
        steps = min(max(math.floor(wanted + 0.5), 1), group.width // self.multiple)
        return steps * self.multiple or group.width


def choose(dependencies: Dependencies, budget: Budget, scores: Array) -> Array:
    """For each filter number, whether it stays. The least important go first."""
    names = [group.name for group in dependencies.groups]
    if unknown := [name for name in budget.widths if name not in names]:
        raise InputError(f"there is no group {unknown[0]!r}; the groups are {names}")
    keep = np.ones(len(scores), bool)
    # No axis of any tensor may lose all of its positions.
    labels = (axis for node in dependencies.trace.labels.values() for axis in node if axis.all())
    needs = {frozenset(part.tolist()) for axis in labels for part in dependencies.parts[axis].T}
    axes = [set(axis) for axis in needs]
    for group in dependencies.groups:
        width, wanted = group.width, budget.width(group)
        candidates = group.filters[group.removable]
        for candidate in candidates[np.argsort(scores[candidates], kind="stable")].tolist():
            if width > wanted and {candidate} not in axes:
                keep[candidate], width = False, width - 1
                for axis in axes:
                    axis.discard(candidate)
        if group.name in budget.widths and width != wanted:
            limit = f"it has {width}" if wanted > width else f"the fewest it can have is {width}"
            cause = f", because {group.reason}" if group.reason and wanted < width else ""
            raise InputError(f"group {group.name!r} cannot have {wanted} filters: {limit}{cause}")
    return keep


def prune(dependencies: Dependencies, keep: Array) -> Graph:
    """The graph without the other filters. It equals the original with those masked."""
    trace, stays = dependencies.trace, dependencies.staying(keep)
    cuts: dict[tuple[Constant, bytes], Constant] = {}

    def kept(node: Node, position: int) -> Kept:
        value = node.inputs[position]
        if isinstance(value, Node):
            return [stays[labels] for labels in trace[value]]
        bound = trace.constant_labels.get((node, position), trace.unlabelled(value.shape))
        return [stays[labels] for labels in bound]

    def cut(value: Value, masks: Kept) -> Value:
        if isinstance(value, Node) or all(mask.all() for mask in masks):
            return value
        # A weight that two layers share stays shared if both cut it alike.
        key = value, np.concatenate(masks).tobytes()
        return cuts.setdefault(key, value.holding(value.array[np.ix_(*masks)]))

    def rebuild(node: Node, inputs: tuple[Value, ...]) -> Node:
        masks = [kept(node, position) for position in range(len(inputs))]
        output = [stays[labels] for labels in trace[node]]
        op = node.op.resized(node, masks, output)
        rebuilt = op(*map(cut, inputs, masks), name=node.name)
        if rebuilt.shape != tuple(mask.sum() for mask in output):
            raise RuntimeError(f"pruning gave {node} the shape {rebuilt.shape}")
        return rebuilt

    return dependencies.graph.map(rebuild)
