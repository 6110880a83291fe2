"""A third-party target: the .ort format, which ONNX Runtime's minimal builds for phones load.

Pruning, rewriting, the checks, the report, `verify`, `bench` and `load` all come from orbitalc.
"""

import numpy as np
import onnxruntime

from orbitalc import InputError
from orbitalc.targets.base import MODEL_FILE, Emitted, Runner, Target

FILE = "model.ort"
# Higher levels would tie the file to this machine's processor.
LEVELS = {
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
}


class OrtRunner(Runner):
    runtime = "ONNX Runtime on the .ort file"

    def __init__(self, path, threads):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        (self.input,) = self.session.get_inputs()
        super().__init__(tuple(self.input.shape[1:]))

    def run(self, trials):
        # One at a time, since most files fix their batch size at 1.
        results = [self.session.run(None, {self.input.name: trial[None]}) for trial in trials]
        return [np.concatenate(output) for output in zip(*results, strict=True)]


class OrtTarget(Target):
    summary = "one .ort file for ONNX Runtime's minimal builds"
    options = ("level",)

    def emit(self, graph, folder, job):
        if (level := job.options.get("level", "basic")) not in LEVELS:
            raise InputError(f"there is no level {level!r}; choose from {', '.join(LEVELS)}")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = LEVELS[level]
        options.optimized_model_filepath = str(folder / FILE)
        onnxruntime.InferenceSession(folder / MODEL_FILE, options, ["CPUExecutionProvider"])
        return Emitted({"level": level}, [f"Ship {job.destination / FILE} with your app."])

    def open(self, folder, details, threads):
        return OrtRunner(folder / FILE, threads)
