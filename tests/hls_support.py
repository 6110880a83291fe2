"""Small decoders of every shape that the streaming layers know."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import Net

STAND_INS = Path(__file__).parent / "stand_ins"


@pytest.fixture
def vitis(monkeypatch):
    monkeypatch.setenv("PATH", f"{STAND_INS}{os.pathsep}{os.environ['PATH']}")


def random_decoder(seed):
    """Filters x time through random layers, into a classifier."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    filters, length = pick(1, 3, 9), pick(150, 211)
    net, x = Net(filters, length, seed=seed), "x"

    def conv(x, outputs, taps, groups=1, stride=1, dilation=1, pads=(0, 0)):
        settings = {"group": groups, "strides": [stride], "dilations": [dilation], "pads": pads}
        return net.conv(x, outputs, filters // groups, taps, **settings)

    def activation(x):
        return net.add(pick("Elu", "Relu", "Tanh", "Sigmoid", "LeakyRelu", "Softplus", "Abs"), x)

    x, filters = conv(x, 4, 1), 4
    for kind in random.permutation(["conv", "conv", "residual", "average", "max", "power", "crop"]):
        taps, stride = pick(2, 3, 7, 19), pick(1, 1, 2, 3)
        if length < 2 * taps + 8:
            continue
        window = {"kernel_shape": [taps], "strides": [stride]}
        if kind == "conv":
            outputs, dilation, pads = pick(2, 4, 6), pick(1, 1, 2), pick((0, 0), (taps // 2, 3))
            x = activation(conv(x, outputs, taps, pick(1, 2), stride, dilation, pads))
            filters, length = (
                outputs,
                (length + sum(pads) - (taps - 1) * dilation - 1) // stride + 1,
            )
        elif kind == "residual":
            x = net.add("Add", x, activation(conv(x, filters, taps, pads=(taps - 1, 0))))
        elif kind == "crop":
            x, length = net.norm(net.add("Slice", x, [2], [-3], [2]), filters), length - 5
        else:
            x = net.add("Mul", x, x) if kind == "power" else x
            x = net.add("MaxPool" if kind == "max" else "AveragePool", x, **window)
            x = net.add("Log", net.add("Add", x, 0.01)) if kind == "power" else x
            length = (length - taps) // stride + 1
    if pick(False, False, True):
        x, length = net.add("ReduceMean", x, axes=[2]), 1
    net.dense(x, filters * length, pick(1, 2, 5))
    return net


def row_by_row_decoder(electrodes, filters):
    """An activation between the temporal and the spatial filter keeps a row for each electrode."""
    net = Net(1, electrodes, 40)
    x = net.add("Elu", net.conv("x", filters, 1, 1, 5, pads=[0, 2, 0, 2]))
    x = net.add("Elu", net.conv(x, 2 * filters, 1, electrodes, 2, group=filters, strides=[1, 3]))
    net.add("Softmax", net.dense(x, 2 * filters * 13, 3))
    return net
