"""Trains eegnet.onnx, the demo's model, on simulated motor imagery."""

from pathlib import Path

import orbitalc

if __name__ == "__main__":
    model = orbitalc.train("eegnet", "sim", output=Path(__file__).with_name("eegnet.onnx"))
    test = model.report["splits"]["test"]
    print(
        f"Wrote {model.path}: {test['accuracy']:.1%} on {test['trials']} simulated test trials "
        f"(chance {test['chance']:.1%})."
    )
