import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import orbitalc
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_import import from_onnx
from tests.decoders import eegnet
from tests.graphs import assert_same_outputs, imported, operators
from tests.support import Net, assert_close, onnx_runtime, signed_trials


def compiled(model, folder, target="onnx", **options):
    onnx.save(model, folder / "source.onnx")
    return orbitalc.compile(folder / "source.onnx", target=target, output=folder / "out", **options)


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18, 20, 22, onnx.defs.onnx_opset_version()])
def test_every_opset_gives_the_same_graph(opset, tmp_path):
    net = eegnet()
    trials = signed_trials(net.shape)
    expected = onnx_runtime(net.model(), trials)
    net.opset = opset
    assert_close(orbitalc.load(compiled(net.model(), tmp_path))(trials), *expected)


@pytest.mark.parametrize("batch", [1, 4, "trials"])
def test_the_artifact_declares_the_sources_ports_and_runs_any_batch(batch, tmp_path):
    net = Net(2, 30, batch=batch)
    rows = batch if isinstance(batch, int) else -1
    x = net.add("Reshape", net.add("Relu", net.conv("x", 3, 2, 5)), [rows, 78])
    net.dense(x, 78, 2, name="scores")
    model = onnx.shape_inference.infer_shapes(net.model())
    helper.set_model_props(model, {"subject": "A01"})
    artifact = compiled(model, tmp_path)
    saved = onnx.load(artifact.path / "model.onnx")
    onnx.checker.check_model(saved, full_check=True)
    assert saved.graph.input == model.graph.input
    assert [value.name for value in saved.graph.output] == ["scores"]
    assert saved.metadata_props == model.metadata_props
    assert (saved.opset_import[0].version, saved.ir_version) == (17, 8)

    net.batch = "any"
    net.initializers[2].CopyFrom(onnx.numpy_helper.from_array(np.int64([-1, 78]), "c2"))
    trials = signed_trials(net.shape, 7)
    assert_close(orbitalc.load(artifact)(trials), *onnx_runtime(net.model(), trials))


@pytest.mark.parametrize("batch", [4, "n"])
def test_a_model_that_mixes_trials_is_refused(batch, tmp_path):
    net = Net(6, batch=batch)
    net.add("Sub", "x", net.add("ReduceMean", net.add("Relu", "x"), axes=[0]))
    with pytest.raises(orbitalc.ModelError, match="independent trials"):
        compiled(net.model(), tmp_path)


@pytest.mark.parametrize("batch", [2, 4, 8])
def test_a_fixed_batch_is_found_behind_other_axes(batch, tmp_path):
    """As in PyTorch's attention: tokens first, and the batch merged with the heads."""

    def attention(batch):
        net = Net(16, 32, batch=batch)
        x = net.add("Reshape", net.add("Transpose", "x", perm=[1, 0, 2]), [16, batch * 4, 8])
        x = net.add("Transpose", x, perm=[1, 0, 2])
        x = net.add("MatMul", net.add("MatMul", x, net.add("Transpose", x, perm=[0, 2, 1])), x)
        net.add("Reshape", x, [batch, 512])
        return net.model()

    trials = signed_trials((16, 32))
    actual = orbitalc.load(compiled(attention(batch), tmp_path))(trials)
    assert_close(actual, *onnx_runtime(attention(1), trials))


def test_a_bare_squeeze_keeps_a_dynamic_batch(tmp_path):
    bare, listed = Net(3, 20), Net(3, 20)
    for net, axes in ((bare, []), (listed, [[2]])):
        x = net.add("Squeeze", net.add("GlobalAveragePool", "x"), *axes)
        net.add("Gemm", x, net.weight(3, 2))
    trials = signed_trials((3, 20))
    actual = orbitalc.load(compiled(bare.model(), tmp_path))(trials)
    assert_close(actual, *onnx_runtime(listed.model(), trials))


@pytest.mark.parametrize("length, expected", [(20, "Relu"), (21, "Neg")])
def test_a_branch_on_a_shape_is_resolved(length, expected):
    def branch(op_type):
        result = helper.make_tensor_value_info(op_type, TensorProto.FLOAT, None)
        return helper.make_graph(
            [helper.make_node(op_type, ["inner"], [op_type])], "b", [], [result]
        )

    net = Net(20)
    net.add("Tanh", "x", name="inner")
    fits = net.add("Equal", net.add("Gather", net.add("Shape", "x"), [1]), [length])
    net.add("If", fits, then_branch=branch("Relu"), else_branch=branch("Neg"))
    graph = imported(net.model())
    assert operators(graph) == ["Tanh", expected]
    assert_same_outputs(graph, net.model())


@pytest.mark.parametrize("causal", [0, 1])
def test_a_standard_function_is_read_from_its_body(causal):
    net = Net(2, 6, 4, opset=23)
    net.add("Attention", "x", net.add("Tanh", "x"), net.add("Neg", "x"), is_causal=causal)
    graph = imported(net.model())
    assert operators(graph).count("MatMul") == 2
    assert all(constant.role == "fixed" for constant in graph.constants)
    assert_same_outputs(graph, net.model())


@pytest.mark.parametrize("target", ["onnx", "cpu", "jetson-fp16"])
def test_where_ignores_what_it_does_not_select(target, tmp_path):
    net = Net(4, 4)
    positive_diagonal = net.add("Mul", net.add("Exp", "x"), np.eye(4, dtype=np.float32) * 2 - 1)
    net.add("Where", np.eye(4, dtype=bool), net.add("Log", positive_diagonal), 0.0)
    trials = signed_trials((4, 4))
    actual = orbitalc.load(compiled(net.model(), tmp_path, target))(trials)
    assert_close(actual, trials * np.eye(4), 1e-2 if "fp16" in target else 1e-5)


def test_a_detector_that_is_sure_of_no_compiles(tmp_path):
    net = Net(30)
    logit = net.add("Sub", net.dense("x", 30, 1), 12.0)
    model, trials = net.model(net.add("Sigmoid", logit)), signed_trials((30,))
    (logits,) = onnx_runtime(net.model(logit), trials)
    assert_close(orbitalc.load(compiled(model, tmp_path, "cpu"))(trials), 1 / (1 + np.exp(-logits)))


def test_computed_weights_and_shapes_are_folded():
    net = Net(2, 20)
    weight = net.add("Mul", net.weight(3, 2, 1), net.add("Sin", net.weight(1, 1, 5)))
    y = net.add("Conv", "x", weight)
    rows = net.add("Gather", net.add("Shape", y), [0])
    net.add("Reshape", y, net.add("Concat", rows, [-1], axis=0))
    graph = imported(net.model())
    assert operators(graph) == ["Conv"]
    assert_same_outputs(graph, net.model())


def test_one_message_lists_every_node_at_fault():
    net = Net(2, 8, 8)
    x = net.add("Conv", net.add("Ceil", "x", name="first"), "x", name="second")
    net.add("Sin", net.add("Relu", x), name="third")
    with pytest.raises(orbitalc.ModelError) as caught:
        from_onnx(net.model())
    for text in ("3 nodes", "Ceil 'first'", "Conv 'second'", "must not depend", "Sin 'third'"):
        assert text in str(caught.value)


def test_a_second_input_is_refused():
    net = Net(4)
    net.add("Add", "x", "state")
    model = net.model()
    model.graph.input.append(helper.make_tensor_value_info("state", TensorProto.FLOAT, [1, 4]))
    with pytest.raises(orbitalc.ModelError, match=r"one input.*'state'"):
        from_onnx(model)


def test_an_open_time_axis_needs_a_shape(tmp_path):
    net = Net(2, "time")
    net.add("GlobalAveragePool", net.add("Relu", net.conv("x", 3, 2, 5)))
    with pytest.raises(orbitalc.ModelError, match="--input-shape"):
        compiled(net.model(), tmp_path)
    artifact, trials = compiled(net.model(), tmp_path, input_shape=[2, 40]), signed_trials((2, 40))
    assert_close(orbitalc.load(artifact)(trials), *onnx_runtime(net.model(), trials))
    assert orbitalc.verify(artifact)["passed"]


@pytest.mark.parametrize("target", ["onnx", "cpu"])
def test_several_outputs(target, tmp_path):
    net = Net(2, 30)
    features = net.add("Elu", net.conv("x", 3, 2, 5))
    model, trials = net.model(net.dense(features, 78, 2), features), signed_trials(net.shape)
    outputs = orbitalc.load(compiled(model, tmp_path, target, prune=0.5))(trials)
    for actual, expected in zip(outputs, onnx_runtime(model, trials), strict=True):
        assert_close(actual, expected)


def test_dilation_with_automatic_padding(tmp_path):
    """ONNX Runtime refuses this spelling, so the oracle runs the explicit one."""
    automatic, explicit = Net(2, 40), Net(2, 40)
    automatic.conv("x", 3, 2, 4, dilations=[3], auto_pad="SAME_UPPER")
    explicit.conv("x", 3, 2, 4, dilations=[3], pads=[4, 5])
    trials = signed_trials((2, 40))
    actual = orbitalc.load(compiled(automatic.model(), tmp_path))(trials)
    assert_close(actual, *onnx_runtime(explicit.model(), trials))


def test_a_3d_convolution_that_moves_along_one_axis():
    net = Net(2, 2, 30, 5)
    net.conv("x", 3, 2, 1, 7, 1, pads=[0, 3, 0, 0, 3, 0])
    assert_same_outputs(imported(net.model()), net.model())


def test_a_grouped_3d_convolution_that_covers_two_axes():
    net = Net(4, 2, 30, 5)
    net.conv("x", 6, 2, 2, 3, 5, group=2)
    assert_same_outputs(imported(net.model()), net.model())


def filter_by_fft(taps, samples, length):
    net = Net(len(taps), samples, opset=20)
    spectrum = np.fft.fft(taps, length)[..., None].astype(np.complex64)
    padded = net.add("Pad", "x", [0, 0, 0, 0, 0, length - samples])
    x = net.add("DFT", net.add("Unsqueeze", padded, [-1]))
    real, imaginary = net.add("Split", x, axis=-1, num_outputs=2, outputs=2)
    parts = [
        net.add("Add", net.add("Mul", real, a.copy()), net.add("Mul", imaginary, b.copy()))
        for a, b in ((spectrum.real, -spectrum.imag), (spectrum.imag, spectrum.real))
    ]
    y = net.add("DFT", net.add("Concat", *parts, axis=-1), inverse=1)
    net.add("Gather", y, 0, axis=-1)
    return net.model()


@pytest.mark.parametrize("length", [50, 58, 64], ids=["circular", "linear", "longer"])
@pytest.mark.parametrize("shared_taps", [True, False])
def test_an_fft_filter_becomes_its_fir_taps(length, shared_taps):
    taps = np.random.default_rng(0).standard_normal((3, 9))
    model = filter_by_fft(np.tile(taps[0], (3, 1)) if shared_taps else taps, 50, length)
    graph = imported(model)
    (weight,) = graph.constants
    assert weight.role == "fixed"
    np.testing.assert_allclose(
        weight.array[:, 0, 0, ::-1], taps[: 1 if shared_taps else 3], atol=1e-6
    )
    assert_same_outputs(graph, model, 1e-4)
    assert from_onnx(to_onnx(graph)).constants[0].role == "fixed"


def test_a_power_spectrum_is_not_taken_for_a_filter():
    net = Net(3, 32, 1, opset=20)
    spectrum = net.add("DFT", "x")
    net.add("DFT", net.add("Mul", spectrum, spectrum), inverse=1)
    graph = imported(net.model())
    assert operators(graph) == ["Linear", "Pow", "Linear"]
    assert_same_outputs(graph, net.model())
