"""The oracle is onnx.reference, whose NumPy arithmetic really is FP16."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from packaging.version import Version

from orbitalc.analysis.envelope import envelope_of
from orbitalc.analysis.rounding import with_real_rounding
from orbitalc.analysis.signals import probe_trials
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.frontend.onnx_runner import open_session
from orbitalc.passes.canonicalize import canonicalize
from orbitalc.passes.to_fp16 import to_fp16
from tests.support import Net, assert_close, onnx_runtime, signed_trials

SHAPE = (6, 81)


def convert(model, data=None):
    graph = canonicalize(from_onnx(model))
    trials = probe_trials(graph, 16) if data is None else data
    converted = to_onnx(to_fp16(graph, envelope_of(graph, trials, real=data is not None)))
    onnx.checker.check_model(converted, full_check=True)
    return converted


def precisions(model, op_type):
    """The bits in the result of each node of this type."""
    body = onnx.shape_inference.infer_shapes(model).graph
    kinds = {v.name: v.type.tensor_type.elem_type for v in (*body.value_info, *body.output)}
    bits = {TensorProto.FLOAT16: 16, TensorProto.FLOAT: 32}
    return [bits[kinds[node.output[0]]] for node in body.node if node.op_type == op_type]


def reference(model, trials):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {"x": trials})[0]


def simulated(model, trials):
    return open_session(with_real_rounding(model), 1, optimize=False).run(None, {"x": trials})[0]


def assert_matches(converted, model, trials):
    assert_close(reference(converted, trials), onnx_runtime(model, trials)[0], 1e-2)


def microvolts(deviation, artefact=0):
    trials = signed_trials(SHAPE) * deviation
    trials[:, :4, 30:50] += artefact * np.hanning(20)
    return trials


def elu_net(gain=1.0, opening=lambda net, x: x):
    net = Net(*SHAPE)
    x = net.add("Conv", opening(net, "x"), net.weight(8, 6, 9) * np.float32(gain), net.weight(8))
    x = net.add("AveragePool", net.add("Elu", x), kernel_shape=[4], strides=[4])
    net.dense(net.add("Elu", net.conv(x, 8, 8, 3)), 8 * 16, 4)
    return net.model()


def band_power_net(gain=1.0, floor=1e-6, bias=True):
    net = Net(*SHAPE)
    biases = [net.weight(8)] if bias else []
    x = net.add("Conv", "x", net.weight(8, 6, 9) * np.float32(gain), *biases)
    x = net.add("AveragePool", net.add("Mul", x, x), kernel_shape=[24], strides=[12])
    net.dense(net.add("Log", net.add("Clip", x, floor)), 8 * 5, 4)
    return net.model()


def test_simulation_rounds_between_operators():
    net = Net(4)
    half = net.add("Cast", "x", to=TensorProto.FLOAT16)
    net.add("Cast", net.add("Log", net.add("Mul", half, half)), to=TensorProto.FLOAT)
    trials = np.float32([[300, 1e-5, 1.2345, 7e4]])
    result = simulated(net.model(), trials)
    np.testing.assert_array_equal(result, reference(net.model(), trials))
    assert np.isinf(result).tolist() == [[True, True, False, True]]


def test_layers_become_fp16_between_two_casts():
    model = elu_net()
    converted = convert(model)
    assert precisions(converted, "Conv") == precisions(converted, "Elu") == [16, 16]
    assert precisions(converted, "Cast") == [16, 32]
    trials = signed_trials(SHAPE)
    assert_matches(converted, model, trials)
    assert_close(simulated(converted, trials), reference(converted, trials), 1e-3)


@pytest.mark.parametrize("kind", [TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE])
def test_ports_stay_as_declared(kind):
    net = Net(*SHAPE, batch=2)
    x = net.conv(net.add("Cast", "x", to=TensorProto.FLOAT), 8, 6, 9)
    model = net.model(net.add("Cast", x, to=kind, name="scores"))
    model.graph.input[0].type.tensor_type.elem_type = kind
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("scores", kind, [2, 8, 73]))
    converted = convert(model)
    assert converted.graph.input == model.graph.input
    assert converted.graph.output == model.graph.output
    assert precisions(converted, "Conv") == [16]
    trials = signed_trials(SHAPE, 2).astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
    assert simulated(converted, trials).dtype == trials.dtype
    assert_close(simulated(converted, trials), reference(model, trials), 3e-3)


@pytest.mark.parametrize("build", [elu_net, band_power_net])
@pytest.mark.parametrize("gain", [1 / 30, 1, 8, 200])
def test_any_unit_is_safe_without_data(build, gain):
    model = build(gain)
    converted = convert(model)
    assert precisions(converted, "Conv")[0] == 16
    for trials in (microvolts(1), microvolts(10), microvolts(100, 6000), microvolts(2e-5)):
        assert_matches(converted, model, trials)


def test_square_pool_and_log_stay_in_fp32():
    converted = convert(band_power_net())
    assert [precisions(converted, kind) for kind in ("AveragePool", "Clip", "Log")] == [[32]] * 3
    assert precisions(converted, "Cast") == [16, 32]


def test_volts_reach_a_model_that_is_blind_to_scale():
    model = band_power_net(gain=0.1, floor=1e-20, bias=False)
    assert_matches(convert(model), model, microvolts(1e-5))


@pytest.mark.parametrize("build", [elu_net, band_power_net])
@pytest.mark.parametrize("gain", [3e4, 1e6])
@pytest.mark.parametrize("with_data", [False, True])
def test_a_model_for_volts_is_rescaled_into_fp16(build, gain, with_data):
    model, trials = build(gain), microvolts(1 / gain)
    converted = convert(model, trials if with_data else None)
    assert set(precisions(converted, "Conv")) == {16}
    assert_matches(converted, model, microvolts(1 / gain, 150 / gain))
    if not with_data:
        assert_matches(converted, model, microvolts(1e-4, 5e-3))


@pytest.mark.parametrize("factor", [1e-7, 1e6])
@pytest.mark.parametrize("filters", [slice(None), slice(1)])
def test_rescaled_filters(factor, filters):
    net, factors = Net(*SHAPE), np.ones((8, 1, 1), np.float32)
    factors[filters] = factor
    x = net.add("Relu", net.add("Conv", "x", net.weight(8, 6, 9) * factors))
    x = net.add("Conv", x, net.weight(8, 8, 3) / factors[:, 0], net.weight(8))
    model = net.model(net.conv(net.add("Elu", x), 8, 8, 3))
    converted = convert(model)
    assert_matches(converted, model, microvolts(1))
    assert precisions(converted, "Conv")[-1] == 16
    if filters == slice(None):
        assert precisions(converted, "Conv") == [16, 16, 16]


@pytest.mark.parametrize(
    "opening",
    [
        lambda net, x: net.add("Sub", x, net.add("ReduceMean", x, axes=[2])),
        lambda net, x: net.add("Sub", x, 30000.0),
    ],
)
def test_an_offset_is_removed_before_the_first_cast(opening):
    model = elu_net(1 / 20, opening)
    converted = convert(model)
    assert precisions(converted, "Sub") == [32] and precisions(converted, "Conv") == [16, 16]
    assert_matches(converted, model, microvolts(20) + 30000)


def test_a_filter_that_cancels_offsets_is_fp16_only_if_the_data_has_none():
    difference = np.tile(np.float32([1, -1]), (6, 1, 1))
    model = elu_net(1 / 20, lambda net, x: net.add("Conv", x, difference, group=6))
    raw = microvolts(20) + 4000
    for data in (None, raw):
        converted = convert(model, data)
        assert precisions(converted, "Conv") == [32, 16, 16]
        assert_matches(converted, model, raw)
    assert precisions(convert(model, microvolts(20)), "Conv") == [16, 16, 16]


@pytest.mark.parametrize("variance", [1e-12, 1e6])
def test_batch_norm_with_a_variance_outside_fp16(variance):
    net, ones = Net(*SHAPE), np.ones(8, np.float32)
    x = net.add("Conv", "x", net.weight(8, 6, 9) * np.float32(variance**0.5))
    x = net.add("BatchNormalization", x, ones, ones, 0 * ones, variance * ones, epsilon=1e-14)
    model = net.model(net.conv(net.add("Elu", x), 8, 8, 3))
    converted = convert(model)
    assert precisions(converted, "Conv") == [16, 16]
    assert_matches(converted, model, microvolts(1))


@pytest.mark.parametrize(
    ("kind", "numbers"), [("Clip", [1e-9]), ("Clip", [-1.0, 1e6]), ("Add", [1e-9]), ("Max", [1e-9])]
)
def test_numbers_that_fp16_cannot_hold(kind, numbers):
    net = Net(*SHAPE)
    model = net.model(net.conv(net.add(kind, net.conv("x", 16, 6, 9), *numbers), 16, 16, 3))
    converted = convert(model)
    assert precisions(converted, kind) == [32] and precisions(converted, "Conv") == [16, 16]
    assert_matches(converted, model, microvolts(1))


@pytest.mark.skipif(
    Version(onnxruntime.__version__) < Version("1.24"),
    reason="its LayerNormalization overshoots on extreme trials, so one more layer stays in FP32",
)
@pytest.mark.parametrize("masked", [-1e9, -np.inf])
def test_masked_attention(masked):
    net = Net(24, 32)
    x = net.add("LayerNormalization", "x", np.ones(32, np.float32))
    query, key, value = (net.add("MatMul", x, net.weight(32, 32) / 2) for _ in range(3))
    scores = net.add("MatMul", query, net.add("Transpose", key, perm=[0, 2, 1]))
    scores = net.add("Add", scores, np.triu(np.full((24, 24), masked, np.float32), 1))
    model = net.model(net.add("MatMul", net.add("Softmax", scores), value))
    converted = convert(model)
    assert precisions(converted, "MatMul") == [16] * 5
    assert [precisions(converted, op) for op in ("LayerNormalization", "Add", "Softmax")] == [
        [32]
    ] * 3
    for scale in (1e-5, 1, 1000):
        assert_matches(converted, model, signed_trials((24, 32)) * scale)


def test_the_loudest_trial_of_the_data_counts():
    model, data = elu_net(), signed_trials(SHAPE, 200)
    data[123] *= 1e5
    assert_matches(convert(model, data), model, data[123:124])


@pytest.mark.parametrize("build", [elu_net, band_power_net])
@pytest.mark.parametrize("deviation", [1, 30])
def test_classes_agree(build, deviation):
    model, trials = build(1 / deviation), signed_trials(SHAPE, 20_000) * deviation
    scores = simulated(convert(model), trials), simulated(model, trials)
    assert (scores[0].argmax(1) == scores[1].argmax(1)).mean() >= 0.999


def test_scores_that_hardly_vary_keep_their_class():
    """Each rounding is within tolerance of the largest output, and as large as the signal."""
    net = Net(*SHAPE)
    x = net.add("Conv", "x", net.weight(16, 6, 9) / 100, np.full(16, 5, np.float32))
    weight = net.weight(2, 16 * 73)
    net.add(
        "Gemm", net.add("Flatten", net.add("Relu", x)), weight, 20 - 5 * weight.sum(1), transB=1
    )
    trials = signed_trials(SHAPE, 200)
    actual = reference(convert(net.model(), trials[:16]), trials).argmax(1)
    np.testing.assert_array_equal(actual, onnx_runtime(net.model(), trials)[0].argmax(1))


def test_without_data_classes_also_hold_in_microvolts():
    """Two terms cancel. Their rounding grows with the unit, and the term that decides does not."""
    net = Net(*SHAPE)
    filters = net.weight(8, 6, 9)
    once, thrice = (net.add("Conv", "x", filters * np.float32(n)) for n in (1, 3))
    terms = net.add("Tanh", once), net.add("Relu", once), net.add("Relu", thrice)
    weight = net.weight(2, 8 * 73)
    weight = np.concatenate([weight, weight, -weight / 3], 1)
    features = net.add("Flatten", net.add("Concat", *terms, axis=1))
    net.add("Gemm", features, weight, np.full(2, 1000, np.float32), transB=1)
    graph = canonicalize(from_onnx(net.model()))
    envelope = envelope_of(graph, probe_trials(graph, 16), real=False)
    trials = signed_trials(SHAPE, 500) * 30

    def lead_error(envelope):
        models = to_onnx(to_fp16(graph, envelope)), net.model()
        ours, wanted = (np.diff(simulated(model, trials)) for model in models)
        return np.abs(ours - wanted).mean() / wanted.std()

    unchecked = replace(envelope, in_microvolts=envelope.in_microvolts[:0])
    assert lead_error(envelope) < 2e-3 < lead_error(unchecked)
