"""Trains eegnet.onnx, the demo's model, on simulated motor imagery.

The paper recipe keeps the published EEGNet-8,2, whose sizes the demo compares with the paper's.
"""

from pathlib import Path

import orbitalc

if __name__ == "__main__":
    path = Path(__file__).with_name("eegnet.onnx")
    model = orbitalc.train("eegnet", "sim", recipe="paper", output=path)
    test = model.report["splits"]["test"]
    print(
        f"Wrote {model.path}: {test['accuracy']:.1%} on {test['trials']} simulated test trials "
        f"(chance {test['chance']:.1%})."
    )
