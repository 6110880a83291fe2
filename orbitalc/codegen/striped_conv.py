"""Convolution with a stretch of time in each vector lane.

Lane l holds samples l * S onwards. Neighbouring samples are then whole, aligned vectors, so taps,
FFT butterflies and pooling need no shuffles, and any number of filters fills every lane. Long
kernels go through overlap-save FFT blocks, cut into partitions when that is cheaper.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from orbitalc.codegen.fft import Transform, transform
from orbitalc.codegen.machine import Machine
from orbitalc.graph import Array, Node
from orbitalc.loops.lowering import Lowering
from orbitalc.loops.nest import Affine, Buffer, Kernel, Store, axes_of, fold, index_over, loop
from orbitalc.loops.tensors import Formula, View
from orbitalc.ops import Conv

_FFT_SIZES = (8, 12, 16, 24, 32, 48, 64, 96, 128)
_FRUGAL_FFT_SIZES = (8, 16, 32)
_SHORTEST_SEGMENT, _MOST_SEGMENTS = 48, 32
_L1_BYTES, _L2_BYTES = 28 * 1024, 400 * 1024

# Makes constant memory from a weight of groups x filters x inputs x taps and its bias.
_Table = Callable[[Callable[[Array, Array], Array]], View]


@dataclass(frozen=True)
class Plan:
    stripe: int  # output samples in each lane
    fft: Transform | None = None
    hop: int = 1  # output samples from each block
    partitions: int = 1
    segments: int = 1  # a long signal is taken in pieces that fit in the cache


@dataclass(frozen=True)
class _Problem:
    """One group and one output row of a convolution."""

    inputs: int
    outputs: int
    taps: int
    dilation: int
    length: int

    def blocks(self, plan: Plan) -> int:
        return -(-plan.stripe // (plan.hop * self.dilation))

    def weights(self, plan: Plan) -> int:
        per_pair = plan.partitions * plan.fft.planes * plan.fft.width if plan.fft else self.taps
        return self.inputs * self.outputs * per_pair


def choose_plan(node: Node, machine: Machine, pooling: int, growth: float) -> Plan | None:
    """The fastest striped form, or None if plain rows are faster.

    `pooling` is the run of samples that the consumer folds, which should not straddle two lanes.
    The kernel's spectra may be `growth` times its size.
    """
    op = node.op
    assert isinstance(op, Conv)
    if op.time.stride > 1 or op.time.taps == 1 or node.shape[2] < machine.lanes:
        return None
    problem = _problem(node)
    if machine.frugal and problem.inputs * problem.outputs > 1:
        return None  # spectra of dense kernels take several times the flash and the RAM
    vectors = -(-problem.length // machine.lanes)
    # In rows, every tap is an unaligned load, which several filters can share.
    per_output = problem.inputs * problem.taps * max(0.52, 0.9 / problem.outputs) + 2 * (
        pooling > 1
    )
    in_rows = per_output * problem.outputs * vectors
    costs = {}
    for segments in range(1, max(vectors // _SHORTEST_SEGMENT, 1) + 1)[:_MOST_SEGMENTS]:
        stripe = -(-vectors // segments)
        stripe += -stripe % pooling if 2 * pooling <= stripe else 0
        for plan in _plans(problem, stripe, _FRUGAL_FFT_SIZES if machine.frugal else _FFT_SIZES):
            if problem.weights(plan) <= growth * problem.weights(Plan(stripe)):
                cycles = segments * _cycles(problem, plan, machine, pooling)
                costs[replace(plan, segments=segments)] = cycles
    best = min(costs, key=costs.__getitem__)
    return best if costs[best] < in_rows else None


def _problem(node: Node) -> _Problem:
    op, (filters, depth, row_taps, taps) = node.op, node.inputs[1].shape
    assert isinstance(op, Conv)
    return _Problem(depth * row_taps, filters // op.groups, taps, op.time.dilation, node.shape[2])


def _plans(problem: _Problem, stripe: int, sizes: tuple[int, ...]) -> Iterator[Plan]:
    yield Plan(stripe)
    for size in sizes:
        if size > 4 * (stripe + problem.taps):
            break
        for width in (1, 2):
            fft = transform(size, width)
            if size - problem.taps >= 2:
                plan = Plan(stripe, fft, size - problem.taps + 1)
                yield replace(plan, hop=-(-stripe // (problem.blocks(plan) * problem.dilation)))
            if problem.taps > size // 2 + 1:
                yield Plan(stripe, fft, size // 2, -(-(problem.taps - 1) // (size // 2)))


def _cycles(problem: _Problem, plan: Plan, machine: Machine, pooling: int) -> float:
    """A model of a core that does two vector multiply-adds, two loads and one store a cycle."""
    pairs, halo = problem.inputs * problem.outputs, (problem.taps - 1) * problem.dilation
    shuffles = 2.2 * (machine.lanes > 1)
    cycles = 60 + shuffles * problem.inputs * (plan.stripe + halo)
    cycles += problem.outputs * plan.stripe * (1 + shuffles / pooling)
    if plan.fft is None:
        return cycles + 0.52 * pairs * problem.taps * plan.stripe
    fft, blocks = plan.fft, problem.blocks(plan)
    made = problem.outputs * blocks * problem.dilation
    read = problem.inputs * (blocks + plan.partitions - 1) * problem.dilation
    spills = 0.16 * max(math.log2(fft.size / machine.registers), 0)
    cycles += (made + read) * (fft.instructions * (0.1 + spills) + fft.planes)
    weights = problem.weights(plan)
    reuse = blocks * problem.dilation
    products = weights * reuse * (0.52 + 0.25 / reuse) + made * fft.planes
    spectra = (made + read) * fft.planes * machine.lanes * 4
    bytes_per_cycle = 32 if spectra + 4 * weights < _L2_BYTES else 18
    traffic = (2 * spectra * (spectra > _L1_BYTES) + 4 * weights) / bytes_per_cycle
    return cycles + max(products, traffic) + 0.4 * min(products, traffic)


def lower_striped(node: Node, plan: Plan, loops: Lowering) -> Formula:
    op, problem, lanes = node.op, _problem(node), loops.lanes
    assert isinstance(op, Conv)
    needed = plan.stripe + op.time.span - 1
    if plan.fft:
        last_block = problem.blocks(plan) + plan.partitions - 2
        needed = (last_block * plan.hop + plan.fft.size) * problem.dilation
    behind = (
        (plan.segments * lanes - 1) * plan.stripe + needed - op.time.ahead - node.source.shape[2]
    )
    margins = [(0, 0), op.rows.pads, (op.time.ahead, max(behind, 0))]
    x = loops.padded(loops.tensor(node.source), margins, inner=2)

    group, row, lane = loop(op.groups), loop(node.shape[1]), loop(lanes)
    segment = loop(plan.segments)
    start = (segment * lanes + lane) * plan.stripe
    depth = problem.inputs // op.rows.taps
    channel, row_tap, sample = loop(depth), loop(op.rows.taps), loop(needed)
    stripes = _scratch(problem.inputs, needed, lanes)
    position = op.rows.position(row, row_tap), start + sample
    target = stripes.at(channel * op.rows.taps + row_tap, sample, lane)
    to_stripes = Kernel((Store(target, x.at(group * depth + channel, *position)),))

    def table(function: Callable[[Array, Array], Array]) -> View:
        def of_constants(weight: Array, *biases: Array) -> Array:
            bias = np.reshape(biases or np.zeros(len(weight)), (-1, problem.outputs))
            return function(weight.reshape(*bias.shape, problem.inputs, -1), bias)

        return loops.table(of_constants, *node.constants)

    convolve = _by_fft if plan.fft else _directly
    more, result = convolve(problem, plan, stripes, table, group)

    made, sample = loop(problem.outputs), loop(plan.stripe)
    index = group * problem.outputs + made, row, start + sample
    value = result.at(made, sample, lane)
    return Formula(node.shape, index, value, 2, (to_stripes, *more), axes_of(group, row, segment))


def _scratch(*shape: int) -> View:
    """Dense but for the first axis, whose stride is an odd number of cache lines."""
    view = View.dense(Buffer(0), shape)
    stride = view.strides[0] + (16 - view.strides[0]) % 32 if shape[-1] > 1 else view.strides[0]
    return View(Buffer(stride * shape[0]), shape, (stride, *view.strides[1:]))


def _directly(
    problem: _Problem, plan: Plan, x: View, table: _Table, group: Affine
) -> tuple[list[Kernel], View]:
    result = _scratch(problem.outputs, plan.stripe, x.shape[-1])
    made, sample, lane = index_over(result.shape)
    source, tap = loop(problem.inputs), loop(problem.taps)
    signal = x.at(source, sample + tap * problem.dilation, lane)
    product = signal * table(lambda weight, _: weight).at(group, made, source, tap)
    total = fold("add", [source, tap], product, table(lambda _, bias: bias).at(group, made))
    return [Kernel((Store(result.at(made, sample, lane), total),))], result


def _by_fft(
    problem: _Problem, plan: Plan, x: View, table: _Table, group: Affine
) -> tuple[list[Kernel], View]:
    """A dilated kernel sees `dilation` interleaved signals, here called phases."""
    fft, blocks, phases, lanes = plan.fft, problem.blocks(plan), problem.dilation, x.shape[-1]
    assert fft is not None
    bins, width, read = fft.planes // fft.width, fft.width, blocks + plan.partitions - 1
    spectra = _scratch(bins, width * problem.inputs, phases, read, lanes)
    products = _scratch(bins, width * problem.outputs, phases, blocks, lanes)
    result = _scratch(problem.outputs, blocks * plan.hop * phases, lanes)

    def planes(signal: Affine, *rest: Affine) -> Iterator[tuple[Affine, ...]]:
        for plane in range(fft.planes):
            yield Affine(offset=plane // width), signal * width + plane % width, *rest

    def time(block: Affine, phase: Affine, sample: int) -> Affine:
        return (block * plan.hop + sample) * phases + phase

    source, phase, block, lane = index_over((problem.inputs, phases, read, lanes))
    samples = [x.at(source, time(block, phase, n), lane) for n in range(fft.size)]
    targets = [spectra.at(*index) for index in planes(source, phase, block, lane)]
    stores = list(map(Store, targets, fft.forward(samples)))
    # Each half fits in registers where the whole would spill.
    halves = [
        [store for store, odd in zip(stores, fft.is_odd, strict=True) if odd == half]
        for half in (False, True)
    ]
    forward = [Kernel(tuple(part)) for part in (halves if fft.size >= 24 else [stores])]

    index = frequency, made, phase, block, lane = index_over(products.shape)
    source, part = loop(width * problem.inputs), loop(plan.partitions)
    factors = table(lambda weight, _: _spectra(weight, plan, fft))
    factor = factors.at(group, frequency, made, source, part)
    product = spectra.at(frequency, source, phase, block + part, lane) * factor
    offsets = table(lambda _, bias: _offsets(bias, bins, width))
    total = fold("add", [source, part], product, offsets.at(group, frequency, made))
    multiply = Kernel((Store(products.at(*index), total),))

    made, phase, block, lane = index_over((problem.outputs, phases, blocks, lanes))
    loaded = [products.at(*index) for index in planes(made, phase, block, lane)]
    targets = [result.at(made, time(block, phase, n), lane) for n in range(plan.hop)]
    inverse = Kernel(tuple(map(Store, targets, fft.inverse(loaded, plan.hop))))
    return [*forward, multiply, inverse], result


def _offsets(bias: Array, bins: int, width: int) -> Array:
    """The first plane is the mean of a block, so that is where a bias goes."""
    offsets = np.zeros((len(bias), bins, width * bias.shape[1]))
    offsets[:, 0, ::width] = bias
    return offsets


def _spectra(weight: Array, plan: Plan, fft: Transform) -> Array:
    """groups x frequencies x (filters, width) x (inputs, width) x partitions."""
    groups, made, inputs, _ = weight.shape
    cuts = np.split(weight, np.arange(1, plan.partitions) * plan.hop, axis=-1)
    spectra = np.stack([fft.kernel(part).astype(np.float32) for part in cuts], -1)
    shape = groups, -1, made * fft.width, inputs * fft.width, plan.partitions
    return spectra.transpose(0, 3, 1, 4, 2, 5, 6).reshape(shape)
