"""Builds an FPGA core that knows a little MNIST, and has it learn the rest by itself.

    python examples/mnist_fpga.py mnist.npz

Keras's mnist.npz will do. With Verilator, the real Verilog runs; otherwise its integer model.
"""

import sys

import numpy as np

import orbitalc

if len(sys.argv) != 2:
    sys.exit(__doc__)
mnist = {name.lower(): array for name, array in np.load(sys.argv[1]).items()}
images, digits = mnist["x_train"][:3000], mnist["y_train"][:3000]
test_images, test_digits = mnist["x_test"][:1000], mnist["y_test"][:1000]

model = orbitalc.SPLRClassifier(hidden="conv").fit(images[:100], digits[:100]).save("elm.onnx")
artifact = orbitalc.compile(model, target="zcu104-splr")
core = orbitalc.load(artifact)
print(f"Running {core.runtime}.")

print(f"As compiled: {np.mean(core(test_images).argmax(1) == test_digits):.1%}")
core.partial_fit(images[100:], digits[100:])
print(f"After learning on the core: {np.mean(core(test_images).argmax(1) == test_digits):.1%}")

core.save("learned.npz")  # for Core.on_board("learned.npz")
print(*artifact.report["notes"], sep="\n")
