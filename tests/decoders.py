"""Classifiers written straight to ONNX with seeded weights."""

import numpy as np

from tests.support import Net, onnx_runtime, signed_trials


def eegnet(electrodes=6, samples=200, temporal=4, depth=2, pointwise=8, taps=32, classes=3, seed=0):
    net, spatial = Net(1, electrodes, samples, seed=seed), temporal * depth
    half = taps // 2
    x = net.conv("x", temporal, 1, 1, taps, bias=False, pads=[0, half, 0, half], name="temporal")
    x = net.norm(x, temporal)
    x = net.conv(x, spatial, 1, electrodes, 1, bias=False, group=temporal, name="spatial")
    x = net.add("Elu", net.norm(x, spatial))
    x = net.add("Dropout", net.add("AveragePool", x, kernel_shape=[1, 4], strides=[1, 4]))
    x = net.conv(
        x, spatial, 1, 1, 16, bias=False, group=spatial, pads=[0, 8, 0, 8], name="depthwise"
    )
    x = net.conv(x, pointwise, spatial, 1, 1, bias=False, name="pointwise")
    x = net.add("Elu", net.norm(x, pointwise))
    x = net.add("AveragePool", x, kernel_shape=[1, 8], strides=[1, 8])
    length = ((samples + 2 * half - taps + 1) // 4 + 1) // 8
    net.add("Identity", net.dense(x, pointwise * length, classes, name="classifier"), name="logits")
    return net


def balanced_eegnet(count):
    """A model that gives all four classes, some trials, and its answers to them."""
    net = eegnet(classes=4)
    trials = signed_trials(net.shape, count) * 3
    (logits,) = onnx_runtime(net.model(), trials)
    net.add("Sub", "logits", logits.mean(0))
    return net, trials, (logits - logits.mean(0)).argmax(1)


class Linear:
    """A linear classifier with trials that it mostly gets right, and its exact robustness."""

    def __init__(self, classes, gain=1.0, count=128):
        self.net = net = Net(3, 20, seed=classes)
        self.weight, self.bias = net.weight(classes, 60) * gain, net.weight(classes) * gain
        net.add("Gemm", net.add("Flatten", "x"), self.weight, self.bias, transB=1)
        self.trials = signed_trials(net.shape, count)
        self.logits = self.trials.reshape(count, -1).astype(float) @ self.weight.T + self.bias
        self.labels = self.logits.argmax(1)
        self.labels[::10] = (self.labels[::10] + 1) % classes

    def worst_margins(self, eps):
        own = np.arange(len(self.labels)), self.labels
        reach = eps * np.abs(self.weight[self.labels, None] - self.weight).sum(2, dtype=float)
        margins = self.logits[own][:, None] - self.logits - reach
        margins[own] = np.inf
        return margins.min(1)
