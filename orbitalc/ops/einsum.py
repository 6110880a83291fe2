"""Einsum, read as transposes, sums and one matrix product."""

from __future__ import annotations

import math
import string

from orbitalc.graph import Constant, Node, Value
from orbitalc.ops.base import require
from orbitalc.ops.layout import rearrange, reshape
from orbitalc.ops.linear import matmul
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.reduce import reduce


def _parse(equation: str, operands: list[Value]) -> tuple[list[str], str]:
    """One letter for each axis, with digits standing for the axes of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms, widest = [], 0
    for term, value in zip(left.split(","), operands, strict=True):
        hidden = len(value.shape) - len(term.replace("...", ""))
        widest = max(widest, hidden)
        terms.append(term.replace("...", string.digits[:hidden][::-1]))
        require(len(set(terms[-1])) == len(value.shape), "diagonals are not supported")
    if not arrow:
        result = "..." + "".join(sorted(a for a in left if a.isalpha() and left.count(a) == 1))
    return terms, result.replace("...", string.digits[:widest][::-1])


def _grouped(value: Value, term: str, groups: list[list[str]]) -> Value:
    """Merges each group of axes into one, and sums over those in no group."""
    order = [term.index(letter) for group in groups for letter in group]
    summed = [axis for axis in range(len(term)) if axis not in order]
    shape = [math.prod(value.shape[term.index(letter)] for letter in group) for group in groups]
    if isinstance(value, Constant):
        total = value.holding(value.array.sum(tuple(summed), keepdims=True))
        return value.holding(rearrange(total, order).array.reshape(shape))
    return reshape(rearrange(reduce("Sum", value, summed), order), shape)


@reads("Einsum")
def _read_einsum(node: OnnxNode) -> Node:
    operands = node.values
    require(len(operands) <= 2, "more than two operands are not supported")
    terms, result = _parse(node.get("equation"), operands)
    if len(operands) == 1:
        summed = _grouped(node.x, terms[0], [[letter] for letter in result])
        assert isinstance(summed, Node)
        return summed
    (left, right), (first, second) = operands, terms
    sizes = dict(zip(first, left.shape, strict=True))
    for letter, size in zip(second, right.shape, strict=True):
        require(sizes.setdefault(letter, size) == size, "broadcasting is not supported")
    batch = [a for a in result if a in first and a in second]
    rows = [a for a in result if a not in second]
    columns = [a for a in result if a not in first]
    inner = [a for a in first if a in second and a not in result]
    lead = [[letter] for letter in batch]
    left = _grouped(left, first, [*lead, rows, inner])
    product = matmul(left, _grouped(right, second, [*lead, inner, columns]), node.name)
    made = batch + rows + columns
    return rearrange(reshape(product, [sizes[a] for a in made]), [made.index(a) for a in result])
