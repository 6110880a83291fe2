"""Seeded random models, made of the blocks that EEG decoders are made of."""

import numpy as np

from tests.support import Net

ACTIVATIONS = ["Elu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softplus", "Abs", "Selu", "Erf"]


class RandomModel(Net):
    """Every block takes a tensor of filters x rows x time and its shape, and returns another."""

    def __init__(self, seed):
        random = np.random.default_rng(seed)
        length = int(random.choice([3, 7, 16, 33, 70, 150, 300, 517]))
        super().__init__(int(random.choice([1, 1, 2, 3])), int(random.integers(1, 8)), length)
        self.random = random
        x, shape = self.input, self.shape
        blocks = [self.convolution] * 5 + [self.temporal_then_spatial] * 2 + [self.pool] * 2
        blocks += [self.activation] * 3 + [self.affine, self.residual, self.branches, self.gate]
        blocks += [self.split, self.crop_or_pad, self.transpose, self.attention, self.reduction]
        for _ in range(self.between(2, 7)):
            x, shape = self.pick(blocks)(x, shape)
        ending = self.between(0, 4)
        if ending:
            x = self.dense(x, int(np.prod(shape)), self.between(1, 20))
        self.outputs = [self.add("Softmax" if ending == 1 else "Identity", x)]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def pick(self, options):
        return options[self.between(0, len(options) - 1)]

    def window(self, size, longest, dilate=True):
        taps, dilation = self.between(1, longest), self.pick([1, 1, 1, 2, 3]) if dilate else 1
        span = (taps - 1) * dilation + 1
        ahead, behind = self.pick([(0, 0), (taps // 2, (taps - 1) // 2), (taps - 1, 0)])
        if span > size + ahead + behind:
            return 1, 1, 1, 0, 0, size
        stride = self.pick([1, 1, 1, 1, 2, 3] if dilate else [taps, taps, 1, 2, 3])
        return taps, stride, dilation, ahead, behind, (size + ahead + behind - span) // stride + 1

    def convolution(self, x, shape):
        channels, height, length = shape
        groups = self.pick([1, channels, *(g for g in (2, 3) if channels % g == 0)])
        filters = groups * self.between(1, max(12 // groups, 2))
        rows = self.window(height, self.pick([1, 1, 3]))
        time = self.window(length, self.pick([1, 5, 16, 70]))
        kernel, strides, dilations, ahead, behind, sizes = zip(rows, time, strict=True)
        settings = {"strides": strides, "dilations": dilations, "pads": ahead + behind}
        bias = self.between(0, 2) > 0
        y = self.conv(x, filters, channels // groups, *kernel, bias=bias, group=groups, **settings)
        return y, (filters, *sizes)

    def same(self, x, channels, filters):
        taps = self.pick([1, 2, 5, 16, 25, 64])
        return self.conv(x, filters, channels, 1, taps, auto_pad="SAME_UPPER")

    def temporal_then_spatial(self, x, shape):
        channels, height, length = shape
        for _ in range(self.between(1, 2)):
            filters = self.between(1, 6)
            x, channels = self.same(x, channels, filters), filters
        groups = self.pick([1, channels])
        filters = groups * self.between(1, 3)
        x = self.norm(x, channels) if self.between(0, 1) else x
        y = self.conv(x, filters, channels // groups, height, 1, group=groups)
        return y, (filters, 1, length)

    def pool(self, x, shape):
        rows, time = (
            self.window(shape[1], self.pick([1, 1, 2]), False),
            self.window(shape[2], 9, False),
        )
        kernel, strides, _, ahead, behind, sizes = zip(rows, time, strict=True)
        counting = self.pick([{}, {"count_include_pad": 0}, {"count_include_pad": 1}])
        settings = {"kernel_shape": kernel, "strides": strides, "pads": ahead + behind}
        y = self.add("AveragePool" if counting else "MaxPool", x, **settings, **counting)
        return y, (shape[0], *sizes)

    def activation(self, x, shape):
        return self.add(self.pick(ACTIVATIONS), x), shape

    def affine(self, x, shape):
        if self.between(0, 1):
            return self.norm(x, shape[0]), shape
        constant = self.weight(*(self.pick([1, 1, size]) for size in shape))
        operands = self.pick([(x, constant), (constant, x)])
        return self.add(self.pick(["Add", "Sub", "Mul"]), *operands), shape

    def residual(self, x, shape):
        y = self.same(x, shape[0], shape[0])
        y = self.activation(y, shape)[0] if self.between(0, 1) else y
        skip = self.same(x, shape[0], shape[0]) if self.between(0, 1) else x
        return self.add("Add", y, skip), shape

    def branches(self, x, shape):
        axis, width = self.pick([1, 1, 1, 2, 3]), self.between(1, 5)
        widths = [self.between(1, 5) if axis == 1 else width for _ in range(self.between(2, 3))]
        y = self.add("Concat", *(self.same(x, shape[0], n) for n in widths), axis=axis)
        sizes = [width, *shape[1:]]
        sizes[axis - 1] = sum(widths) if axis == 1 else sizes[axis - 1] * len(widths)
        return y, tuple(sizes)

    def gate(self, x, shape):
        mean = self.pick([x, self.add("GlobalAveragePool", x)])
        return self.add("Mul", x, self.add("Sigmoid", mean)), shape

    def split(self, x, shape):
        half = self.between(1, 5)
        left, right = self.add("Split", self.same(x, shape[0], 2 * half), axis=1, outputs=2)
        return self.add("Mul", left, self.add("Tanh", right)), (half, *shape[1:])

    def crop_or_pad(self, x, shape):
        axis, sizes = self.between(1, 3), list(shape)
        if self.between(0, 1):
            step, start = self.pick([1, 1, 2, -1]), self.between(0, sizes[axis - 1] - 1)
            sizes[axis - 1] = len(range(sizes[axis - 1])[start::step])
            return self.add("Slice", x, [start], [step * 9999], [axis], [step]), tuple(sizes)
        mode, pads = self.pick(["constant", "constant", "edge", "reflect"]), [0] * 8
        pads[axis], pads[axis + 4] = (self.between(0, min(sizes[axis - 1] - 1, 6)) for _ in "ab")
        sizes[axis - 1] += sum(pads)
        return self.add("Pad", x, pads, mode=mode), tuple(sizes)

    def transpose(self, x, shape):
        order = self.pick([(1, 0, 2), (1, 0, 2), (0, 2, 1)])
        y = self.add("Transpose", x, perm=[0, *(axis + 1 for axis in order)])
        return y, tuple(shape[axis] for axis in order)

    def reduction(self, x, shape):
        axis, sizes = self.between(1, 3), list(shape)
        sizes[axis - 1] = 1
        y = self.add(
            self.pick(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"]), x, axes=[axis]
        )
        return y, tuple(sizes)

    def attention(self, x, shape):
        features, tokens = shape[0] * shape[1], shape[2]
        if tokens > 80 or features < 3:
            return x, shape
        heads, depth = self.between(1, 5), self.between(1, 6)
        x = self.add("Transpose", self.add("Reshape", x, [0, features, tokens]), perm=[0, 2, 1])
        x = self.add(
            "LayerNormalization", x, self.weight(features), self.weight(features), epsilon=0.01
        )

        def project(order):
            y = self.add("MatMul", x, self.weight(heads * depth, features).T.copy())
            return self.add(
                "Transpose", self.add("Reshape", y, [0, tokens, heads, depth]), perm=order
            )

        scores = self.add("MatMul", project([0, 2, 1, 3]), project([0, 2, 3, 1]))
        y = self.add(
            "MatMul", self.add("Softmax", self.add("Div", scores, 2.0)), project([0, 2, 1, 3])
        )
        y = self.add("Reshape", self.add("Transpose", y, perm=[0, 1, 3, 2]), [0, -1, 1, tokens])
        return y, (heads * depth, 1, tokens)
