"""Runs models for reference, and compares two of them through Polygraphy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from orbitalc.errors import CheckError, ModelError
from orbitalc.export import to_onnx, with_free_batch
from orbitalc.frontend.onnx_import import port_of, trial_input
from orbitalc.frontend.onnx_runner import open_session, run_file
from orbitalc.graph import Array, Graph, Node, Port
from orbitalc.ops.quantization import is_quantized

# Takes a batch of trials and returns every output.
Model = Callable[[Array], Sequence[Array]]

# The largest error allowed, as a share of the largest output.
TOLERANCE = 1e-4
# Where values are quantized, a last bit can move one to the next level, and later layers follow.
QUANTIZED_TOLERANCE = 5e-2
_REFERENCE_BATCH, _BATCH = 3, 48
# ONNX Runtime's Sigmoid is off by about 1e-7 however small its result, so a confident "no" cannot
# be matched relative to itself.
_SMALLEST_PROBABILITY_SCALE = 0.01


def graph_model(graph: Graph) -> Model:
    session = open_session(to_onnx(with_free_batch(graph)), optimize=False)
    return lambda trials: session.run(None, {graph.input_port.name: trials})


def first_outputs(model: Model, inputs: Array) -> Array:
    """One row for each input. It runs in batches, so that memory stays small."""
    batches = np.split(inputs, range(_BATCH, len(inputs), _BATCH))
    outputs = np.concatenate([model(batch)[0] for batch in batches])
    return outputs.reshape(len(inputs), -1).astype(np.float32)


def activations(graph: Graph, nodes: Sequence[Node], trials: Array) -> Iterator[dict[Node, Array]]:
    """The values of these nodes, one trial at a time so that memory stays small."""
    nodes = list(dict.fromkeys(nodes))
    ports = tuple(Port(f"{graph.input_port.name}.probe{index}") for index in range(len(nodes)))
    model = graph_model(replace(graph, outputs=tuple(nodes), output_ports=ports))
    for trial in trials:
        yield {node: value[0] for node, value in zip(nodes, model(trial[None]), strict=True)}


def file_model(model: onnx.ModelProto) -> Model:
    """A file as its author exported it, fed in batches of the size it declares."""
    port = port_of(trial_input(model))

    def run(trials: Array) -> Sequence[Array]:
        size = port.batch if isinstance(port.batch, int) else _REFERENCE_BATCH
        batches = np.split(trials.astype(port.dtype, copy=False), range(size, len(trials), size))
        batches[-1] = np.resize(batches[-1], (size, *trials.shape[1:]))
        try:
            results = run_file(model, [{port.name: some} for some in batches])
        except ModelError:
            if isinstance(port.batch, int):
                raise
            # Some exports declare a free batch axis and still have the size 1 built in.
            results = run_file(model, [{port.name: x[None].astype(port.dtype)} for x in trials])
            size = 1
        if any(output.shape[:1] != (size,) for output in results[0]):
            raise ModelError(
                f"a batch of {size} gives outputs of shape {[y.shape for y in results[0]]}; the "
                "first axis of the input and of each output must count independent trials"
            )
        return [np.concatenate(parts)[: len(trials)] for parts in zip(*results, strict=True)]

    return run


def tolerance_of(model: onnx.ModelProto) -> float:
    """How closely float32 arithmetic can be expected to match ONNX Runtime on this file."""
    if any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        return QUANTIZED_TOLERANCE
    types = {tensor.data_type for tensor in model.graph.initializer}
    types |= {
        value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)
    }
    if onnx.TensorProto.FLOAT16 in types:
        return 1e-2
    # Its DFT is itself off by about 1e-4.
    return 1e-3 if any(node.op_type == "DFT" for node in model.graph.node) else TOLERANCE


def rewrite_tolerance(graph: Graph) -> float:
    """How closely an exact rewrite of this graph matches it."""
    return QUANTIZED_TOLERANCE if is_quantized(graph) else TOLERANCE


@dataclass(frozen=True)
class Comparison:
    """`error` is the largest difference, as a share of the reference's largest output."""

    trials: int
    error: float
    tolerance: float
    passed: bool

    def require(self, subject: str) -> Comparison:
        if not self.passed:
            raise CheckError(
                f"{subject} does not match its reference: the error is {self.error:.2g} of the "
                f"largest output, and {self.tolerance:.2g} is allowed"
            )
        return self


def compare(
    expected: Sequence[Array], model: Model, trials: Array, tolerance: float = TOLERANCE
) -> Comparison:
    """Runs `model` on the trials and compares it with the reference's outputs."""
    from polygraphy.comparator import IterationResult, SimpleCompareFunc
    from polygraphy.logger import G_LOGGER

    # Polygraphy imports torch if it is handed a dict of outputs or a plain Python number.
    wanted, got, limits, error = IterationResult(), IterationResult(), {}, 0.0
    for index, (reference, output) in enumerate(zip(expected, model(trials), strict=True)):
        if output.shape != reference.shape:
            return Comparison(len(trials), np.inf, tolerance, False)
        # Where the reference itself gives NaN or infinity there is nothing to match.
        defined, name = np.isfinite(reference), str(index)
        if not defined.any():
            raise ModelError("the model's output is NaN or infinite on every trial that was tried")
        wanted[name], got[name] = reference[defined].astype(float), output[defined].astype(float)
        scale = max(np.abs(wanted[name]).max(), np.finfo(np.float32).tiny)
        if 0 <= wanted[name].min() <= scale <= 1:
            scale = max(scale, _SMALLEST_PROBABILITY_SCALE)
        limits[name] = np.float64(tolerance * scale)
        gaps = np.nan_to_num(np.abs(got[name] - wanted[name]), nan=np.inf, posinf=np.inf)
        error = max(error, float(gaps.max() / scale))
    with G_LOGGER.verbosity(G_LOGGER.CRITICAL), np.errstate(all="ignore"):
        judge = SimpleCompareFunc(atol=limits, rtol=np.float64(0))
        verdicts = judge(got, wanted)
    return Comparison(len(trials), error, tolerance, all(verdicts.values()))
