import copy
import dataclasses
import io

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from orbitalc.errors import InputError
from orbitalc.export import to_onnx
from orbitalc.frontend.onnx_file import read_onnx
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.graph import Constant, Graph
from orbitalc.ops import BatchNorm, Dropout, Linear, Rearrange, Unary, placeholder
from orbitalc.ops.arithmetic import binary
from orbitalc.passes.canonicalize import canonicalize
from tests.support import FFT_MODELS, ZOO, Net, assert_close, onnx_runtime, signed_trials

torch = pytest.importorskip("torch")

from orbitalc.frontend.torch_view import to_module, with_trained_weights  # noqa: E402

SHAPE = (3, 20)


@pytest.fixture(autouse=True)
def one_seeded_thread():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def small_model():
    net = Net(*SHAPE)
    x = net.add("Elu", net.norm(net.conv(net.input, 4, 3, 5), 4))
    net.dense(net.add("Dropout", net.add("Mul", x, 0.5), 0.25), 64, 2)
    return net.model()


def trials(count=3, shape=SHAPE):
    return torch.from_numpy(signed_trials(shape, count))


def run(module, x):
    return module(x).detach().numpy()


class Sliding(OpRun):
    """ONNX's own convolution and pooling are Python loops, too slow for whole models."""

    def prepared(self, x, kernel, fill=0.0):
        """The padded input, the strides and the dilations."""
        given = {a.name: helper.get_attribute_value(a) for a in self.onnx_node.attribute}
        count, sizes = len(kernel), np.array(x.shape[2:])
        strides, dilations = (given.get(name, [1] * count) for name in ("strides", "dilations"))
        ahead, behind = np.reshape(given.get("pads", [0] * 2 * count), (2, count))
        if given.get("auto_pad") == b"SAME_UPPER":
            covered = (sizes - 1) // strides * strides + (np.array(kernel) - 1) * dilations + 1
            total = np.maximum(covered - sizes, 0)
            ahead, behind = total // 2, total - total // 2
        padded = np.pad(x, [(0, 0), (0, 0), *zip(ahead, behind, strict=True)], constant_values=fill)
        return torch.from_numpy(padded), strides, dilations


class Conv(Sliding):
    def _run(self, x, *constants, group, **_):
        x, strides, dilations = self.prepared(x, constants[0].shape[2:])
        convolve = getattr(torch, f"conv{len(strides)}d")
        settings = {"stride": strides, "dilation": dilations, "groups": group}
        return (convolve(x, *map(torch.tensor, constants), **settings).numpy(),)


class MaxPool(Sliding):
    def _run(self, x, kernel_shape, **_):
        x, strides, _ = self.prepared(x, kernel_shape, -np.inf)
        return (getattr(torch, f"max_pool{len(strides)}d")(x, kernel_shape, strides).numpy(),)


class AveragePool(Sliding):
    def _run(self, x, kernel_shape, count_include_pad, **_):
        counted, *_ = self.prepared(np.ones_like(x), kernel_shape, count_include_pad)
        x, strides, _ = self.prepared(x, kernel_shape)
        pool = getattr(torch.nn.functional, f"avg_pool{len(strides)}d")
        return ((pool(x, kernel_shape, strides) / pool(counted, kernel_shape, strides)).numpy(),)


class Erf(OpRun):
    def _run(self, x):
        return (torch.tensor(x).erf().numpy(),)


class LayerNormalization(OpRun):
    """ONNX's own rounds to float32, as its Erf does."""

    def _run(self, x, scale, shift, epsilon, **_):
        deviation = np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return ((x - x.mean(-1, keepdims=True)) / deviation * scale + shift,)


class BatchNormalization(OpRun):
    """ONNX's own mixes in the batch's statistics before opset 14."""

    def _run(self, x, scale, shift, mean, variance, epsilon, **_):
        scaled = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + epsilon) * scale
        return (np.moveaxis(scaled + shift, -1, 1),)


def in_float64(path):
    """The file as a function of one trial, exact enough for finite differences."""
    model = onnx.load(path)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT:
            wide = numpy_helper.to_array(tensor).astype(float)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    ops = [Conv, MaxPool, AveragePool, Erf, LayerNormalization, BatchNormalization]
    evaluator = ReferenceEvaluator(model, new_ops=ops)
    return lambda trial: evaluator.run(None, {model.graph.input[0].name: trial[None]})[0][0]


@pytest.mark.parametrize("name", ZOO)
def test_outputs_and_input_gradients_match_the_file(shared, name):
    path, tolerance = shared / "models" / name, 1e-3 if name in FFT_MODELS else 1e-4
    graph = canonicalize(from_onnx(read_onnx(path)))
    x = trials(2, graph.input.shape).requires_grad_()
    output, expected = to_module(graph)(x), onnx_runtime(path, x.detach().numpy())[0]
    assert_close(output.detach().numpy(), expected, tolerance)

    # Dividing by the outputs keeps a gradient behind a saturated softmax.
    mix = signed_trials(expected.shape[1:], 1)[0] / np.maximum(np.abs(expected[1]), 1e-30)
    gradient = torch.autograd.grad(output[1], x, torch.from_numpy(mix))[0][1].double().numpy()
    # The slope along the gradient is its length, and that along noise tests its direction.
    length = np.linalg.norm(gradient)
    directions = np.stack([gradient / length, *signed_trials(gradient.shape, 2, seed=1)])
    file, start, step = in_float64(path), x[1].detach().double().numpy(), 1e-8
    middle = file(start)
    assert_close(middle, expected[1], tolerance)
    slopes = [np.vdot(mix, file(start + step * way) - middle) / step for way in directions]
    assert_close(
        np.array([np.vdot(gradient, way) for way in directions]), np.array(slopes), tolerance
    )


def test_weights_are_parameters_and_the_rest_are_buffers(small_model):
    module = to_module(from_onnx(small_model))
    assert isinstance(module, torch.fx.GraphModule)
    assert not any(layer.training for layer in module.modules())
    assert sorted(p.numel() for p in module.parameters()) == [2, 4, 4, 4, 60, 128]
    assert sorted(b.numel() for b in module.buffers()) == [1, 4, 4]
    module(trials()).sum().backward()
    assert all(p.grad.any() for p in module.parameters())


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_batch_size(small_model, count):
    x = trials(count)
    assert_close(run(to_module(from_onnx(small_model)), x), onnx_runtime(small_model, x.numpy())[0])


def test_a_trial_of_another_shape_is_refused(small_model):
    with pytest.raises(InputError, match="batch x 3 x 20, not 1 x 3 x 40"):
        to_module(from_onnx(small_model))(trials(1, (3, 40)))


def test_several_outputs_come_as_a_tuple():
    x = placeholder(4)
    first, second = to_module(Graph.between(x, Unary("Neg")(x), x))(torch.ones(2, 4))
    assert (first == -1).all() and (second == 1).all()


def test_dropout_follows_the_mode():
    x = placeholder(1000)
    module, ones = to_module(Graph.between(x, Dropout(0.25)(x))), torch.ones(4, 1000)
    assert (module.train()(ones) == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(module.eval()(ones), ones)


def batch_norm_of(x, **settings):
    zeros, ones = np.zeros(x.shape[0], np.float32), np.ones(x.shape[0], np.float32)
    statistics = Constant(zeros, "mean", "statistic"), Constant(ones, "variance", "statistic")
    return BatchNorm(**settings)(x, Constant(ones, "scale"), Constant(zeros, "shift"), *statistics)


def test_batch_norm_trains_as_pytorch_does():
    x = placeholder(*SHAPE)
    graph = Graph.between(x, batch_norm_of(x, epsilon=1e-2, momentum=0.7))
    module, reference = to_module(graph), torch.nn.BatchNorm1d(3, eps=1e-2, momentum=0.3)
    for training in (True, True, False):
        batch = trials() * 2 + 1
        assert_close(run(module.train(training), batch), run(reference.train(training), batch))
    mean, variance = with_trained_weights(graph, module).constants[2:]
    assert_close(mean.array, reference.running_mean.numpy())
    assert_close(variance.array, reference.running_var.numpy())


def test_the_gradient_of_batch_norm_survives_a_transposition():
    x = placeholder(4, 1, 5)
    graph = Graph.between(x, Rearrange((None, 2, 0))(batch_norm_of(x, epsilon=1e-12)))
    batch, upstream = trials(3, x.shape).requires_grad_(), torch.randn(3, 1, 5, 4)
    (gradient,) = torch.autograd.grad(to_module(graph)(batch), batch, upstream)
    assert_close(gradient.numpy(), upstream.permute(0, 3, 1, 2).numpy())


def test_trained_weights_go_back_and_nothing_is_shared(small_model):
    graph, x = canonicalize(from_onnx(small_model)), trials(8)
    module = to_module(graph).train()
    optimizer = torch.optim.SGD(module.parameters(), 0.1, weight_decay=0.1)
    module(x).square().mean().backward()
    optimizer.step()
    trained, expected = with_trained_weights(graph, module), run(module.eval(), x)
    optimizer.step()
    assert_close(onnx_runtime(to_onnx(trained), x.numpy())[0], expected)
    assert_close(*(onnx_runtime(model, x.numpy())[0] for model in (to_onnx(graph), small_model)))
    assert list(trained.names.values()) == list(graph.names.values())
    for old, new in zip(graph.constants, trained.constants, strict=True):
        assert (old.role, old.dtype) == (new.role, new.dtype)
        assert (old.role == "fixed") == np.array_equal(old.array, new.array)


def test_a_shared_weight_stays_one_parameter():
    x, weight = placeholder(4), Constant(np.eye(4, dtype=np.float32))
    graph = Graph.between(x, Linear()(Linear()(x, weight), weight))
    module = to_module(graph)
    assert len(list(module.parameters())) == len(with_trained_weights(graph, module).constants) == 1


def test_weights_from_another_graph_or_diverged_ones_are_refused(small_model):
    graph = from_onnx(small_model)
    with pytest.raises(InputError, match="not made from this graph"):
        with_trained_weights(graph, torch.nn.Linear(2, 2))
    module = to_module(graph)
    next(module.parameters()).data.fill_(np.nan)
    with pytest.raises(InputError, match="diverged"):
        with_trained_weights(graph, module)


def test_copies_are_independent_and_take_float64(small_model):
    graph, x = from_onnx(small_model), trials()
    module = to_module(graph)
    expected, twin = run(module, x), copy.deepcopy(module).double()
    assert not twin.training
    assert torch.autograd.gradcheck(twin, x[:1].double().requires_grad_())
    assert_close(run(twin, x.double()), expected)
    assert {c.dtype for c in with_trained_weights(graph, twin).constants} == {np.dtype("float32")}
    twin.train()(x.double())
    assert np.array_equal(run(module, x), expected)


def test_a_deep_graph_can_be_copied_and_saved():
    x = y = placeholder(4)
    for _ in range(400):
        y = Dropout(0.1)(y)
    file = io.BytesIO()
    torch.save(copy.deepcopy(to_module(Graph.between(x, y))), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert (loaded(torch.ones(2, 4)) == 1).all()


def test_numpy_numbers_in_an_operator_are_written_as_numbers():
    x = placeholder(4)
    graph = Graph.between(x, Unary("Clip", (-np.inf, np.float64(0.5)))(x))
    assert (to_module(graph)(torch.ones(2, 4)) == 0.5).all()


def test_names_never_become_code(tmp_path):
    marker = tmp_path / "marker"
    names = [
        *("a.b", "a_b", "a.b", "", "0", "class", "self", "torch", "training", "forward", "é²"),
        f'x"), open({str(marker)!r}, "w"), getattr(self, "x',
        f"x\n    open({str(marker)!r}, 'w')",
    ]
    x = y = placeholder(1, name=names[-1])
    for number, name in enumerate(names):
        weight = Constant(np.full(1, number, np.float32), name)
        y = Dropout(0.5)(binary("Add", y, weight, name), name=name)
    graph = Graph.between(x, y)
    graph = dataclasses.replace(graph, input_port=dataclasses.replace(graph.input_port, name="\n"))
    module = to_module(graph)
    assert module(torch.zeros(1, 1)).item() == sum(range(len(names)))
    assert not marker.exists() and "open(" not in module.code
    restored = with_trained_weights(graph, module).constants
    assert [(c.name, c.array.item()) for c in restored] == [(n, i) for i, n in enumerate(names)]
