"""What an operator's `trace` method works with.

Every position along every axis of a tensor has a label: the filter it came from, or 0. Operators
move labels as they move data, and tie those that can only be removed together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitalc.graph import Array, Constant, Node, Shape, Value

Labels = tuple[Array, ...]


@dataclass(frozen=True)
class Mixing:
    """A place where filters are summed into others, and so where a pruned filter goes missing.

    `weights[o, i]` is the energy with which position `i` of `source` along `axis` reaches the
    filter labelled `into[o]`. `partner` is a second tensor and axis that multiplies the source.
    """

    source: Node
    axis: int
    weights: Array
    into: Array
    partner: tuple[Node, int] | None = None


class FilterTrace:
    def __init__(self) -> None:
        self.labels: dict[Node, Labels] = {}
        self.constant_labels: dict[tuple[Node, int], Labels] = {}
        self.mixings: list[Mixing] = []
        self._parent = [0]
        self._pairs: dict[int, tuple[int, int]] = {}
        self._frozen: list[tuple[Array, Node, str]] = []

    def __getitem__(self, node: Node) -> Labels:
        return self.labels[node]

    @staticmethod
    def unlabelled(shape: Shape) -> Labels:
        return tuple(np.zeros(size, int) for size in shape)

    def create(self, layer: Node, count: int, repeats: int = 1) -> Array:
        """Labels for a layer's new filters, which repeat in each of its groups."""
        if layer.constants[0].role == "fixed":
            return np.zeros(count * repeats, int)
        first = len(self._parent)
        self._parent += range(first, first + count)
        return np.tile(np.arange(first, first + count), repeats)

    def pair(self, node: Node, first: Array, second: Array) -> Array:
        """Labels for positions that go when either of two filters does, as after a flatten."""
        self._freeze_pairs(node, np.concatenate([first.ravel(), second.ravel()]))
        grid = np.stack(np.broadcast_arrays(first, second), -1)
        pairs, places = np.unique(grid.reshape(-1, 2), axis=0, return_inverse=True)
        labels = pairs.max(1)
        for at in np.flatnonzero(pairs.all(1)):
            labels[at] = len(self._parent)
            self._pairs[len(self._parent)] = tuple(pairs[at])
            self._parent.append(len(self._parent))
        return labels[places].reshape(grid.shape[:-1])

    def _freeze_pairs(self, node: Node, labels: Array) -> None:
        self.freeze(node, labels[np.isin(labels, list(self._pairs))], why="mixes them with others")

    def tie(self, node: Node, rows: Sequence[Array] | Array) -> Array:
        """Makes the labels in each column one filter, and returns a row that stands for all."""
        table = np.asarray(rows)
        self.freeze(node, table[:, (table == 0).any(0)], why="joins them to values that must stay")
        first = table.max(0)
        self._freeze_pairs(node, table[:, (table != first).any(0)])
        for row in table:
            differs = (row != first) & (row > 0)
            for left, right in set(zip(row[differs], first[differs], strict=True)):
                self._parent[self._root(left)] = self._root(right)
        return first

    def freeze(self, node: Node, *labels: Array, why: str) -> None:
        """Keeps these filters. `why` continues a sentence that starts with the node's name."""
        self._frozen += [(np.unique(some[some > 0]), node, why) for some in labels if some.any()]

    def bind(self, node: Node, position: int, labels: Labels) -> None:
        """Cuts the node's constant input at `position` along with these labels."""
        self.constant_labels[node, position] = labels

    def align(self, node: Node, skip: int | None = None) -> Labels:
        """Ties inputs that share the output's axes, bar axis `skip`, and binds the constants."""
        labels = list(self.unlabelled(node.shape))
        for axis, size in enumerate(node.shape):
            if axis != skip:
                labels[axis] = self.meet(node, [(x, axis) for x in node.sources], size)
        for position, value in enumerate(node.inputs):
            if isinstance(value, Constant):
                self.bind(node, position, spread(labels, value.shape))
        return tuple(labels)

    def meet(self, node: Node, parts: Sequence[tuple[Value, int]], size: int) -> Array:
        """Ties the given axes of several inputs. Constants and broadcast axes follow the rest."""
        rows = [self[x][axis] for x, axis in parts if isinstance(x, Node) and x.shape[axis] == size]
        return self.tie(node, rows) if rows else np.zeros(size, int)

    def filter_of(self) -> Array:
        """For each label, the one label that stands for all those tied to it."""
        return np.array([self._root(label) for label in range(len(self._parent))])

    def parts(self) -> Array:
        """For each label, the two filters that it needs. The second is 0 but for a pair."""
        parts = [self._pairs.get(label, (label, 0)) for label in range(len(self._parent))]
        return self.filter_of()[np.array(parts)]

    def reasons(self) -> dict[int, tuple[Node, str]]:
        """Why each frozen filter must stay."""
        return {
            self._root(part): (node, why)
            for labels, node, why in reversed(self._frozen)
            for label in labels
            for part in self._pairs.get(label, [label])
        }

    def _root(self, label: int) -> int:
        while self._parent[label] != label:
            self._parent[label] = self._parent[self._parent[label]]
            label = self._parent[label]
        return int(label)


def spread(labels: Sequence[Array], shape: Shape) -> Labels:
    """The labels of a tensor that broadcasts against one with these labels."""
    pairs = zip(labels, shape, strict=True)
    return tuple(own if len(own) == size else np.zeros(size, int) for own, size in pairs)


def relabelled(labels: Labels, axis: int, new: Array) -> Labels:
    return (*labels[:axis], new, *labels[axis + 1 :])
