"""EEGNet at any size, written straight to ONNX with seeded weights."""

from tests.support import Net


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
