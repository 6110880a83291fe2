import random
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest

from orbitalc.errors import CheckError, InputError, ModelError
from orbitalc.frontend.onnx_import import from_onnx
from orbitalc.ops import BatchNorm, Dropout
from orbitalc.passes.canonicalize import canonicalize
from tests.support import assert_close, onnx_runtime, signed_trials

torch = pytest.importorskip("torch")

from einops.layers.torch import Rearrange  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn.utils import parametrize  # noqa: E402

from orbitalc.frontend.torch_export import export_module  # noqa: E402
from orbitalc.frontend.torch_view import to_module  # noqa: E402

SHAPE = (4, 32)
EXAMPLE = torch.zeros(1, *SHAPE)
pytestmark = pytest.mark.usefixtures("one_seeded_thread")


class MaxNorm(nn.Module):
    def forward(self, weight):
        return weight.renorm(2, 0, 0.25)


class InPlaceMaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = torch.renorm(self.weight.data, 2, 0, 0.1)
        self.bias.data.clamp_(min=0)
        return super().forward(x)


class NoGradMaxNorm(nn.Linear):
    def forward(self, x):
        with torch.no_grad():
            self.weight.copy_(self.weight.renorm(2, 0, 0.1))
        return super().forward(x)


class Function(nn.Module):
    """Calls `function(self, x)`. Keywords become attributes."""

    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def decoder(head=nn.Linear):
    torch.manual_seed(0)
    module = nn.Sequential()
    for name, layer in {
        "planes": Rearrange("batch electrode time -> batch 1 electrode time"),
        "temporal": nn.Conv2d(1, 3, (1, 8), padding="same", bias=False),
        "first_norm": nn.BatchNorm2d(3, eps=1e-3, momentum=0.01),
        "spatial": nn.Conv2d(3, 6, (4, 1), groups=3, bias=False),
        "second_norm": nn.BatchNorm2d(6, affine=False, momentum=None),
        "elu": nn.ELU(),
        "pool": nn.AvgPool2d((1, 4)),
        "dropout": nn.Dropout(0.25, inplace=True),
        "flatten": Rearrange("batch filter 1 time -> batch (time filter)"),
        "head": head(48, 3),
    }.items():
        module.add_module(name, layer)
    parametrize.register_parametrization(module.spatial, "weight", MaxNorm())
    for norm in (module.first_norm, module.second_norm):
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)
    return module


def assert_same_function(model, module):
    """Outputs and input gradients of the imported model, against autograd on the module."""
    x = torch.from_numpy(signed_trials(SHAPE, 5)).requires_grad_()
    expected, actual = module.eval()(x), to_module(canonicalize(from_onnx(model)))(x)
    assert_close(actual.detach().numpy(), expected.detach().numpy())
    upstream = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, x, upstream)[0].numpy() for y in (actual, expected)))


@pytest.fixture(scope="module")
def exported():
    return export_module(decoder(), EXAMPLE)


def test_einops_and_max_norm(exported):
    onnx.checker.check_model(exported, full_check=True)
    assert_same_function(exported, decoder())
    weights = {constant.name: constant.array for constant in from_onnx(exported).constants}
    assert_close(weights["spatial.weight"], decoder().spatial.weight.detach().numpy())


def test_batch_norm_and_dropout_keep_their_settings(exported):
    ops = [node.op for node in from_onnx(exported).nodes]
    norms = [(op.epsilon, op.momentum) for op in ops if isinstance(op, BatchNorm)]
    np.testing.assert_allclose(norms, [(1e-3, 0.99), (1e-5, 0.9)], rtol=1e-6)
    assert [op for op in ops if isinstance(op, Dropout)] == [Dropout(0.25)]


def test_layers_keep_their_names_and_only_parameters_are_learned(exported):
    graph = canonicalize(from_onnx(exported))
    assert {"temporal", "first_norm", "spatial", "head"} < {node.name for node in graph.nodes}
    assert "Mul" not in {node.op.title for node in graph.nodes}
    assert [c.name for c in graph.constants if c.role == "weight"] == [
        *("temporal.weight", "first_norm.weight", "first_norm.bias", "spatial.weight"),
        *("head.weight", "head.bias"),
    ]
    assert b"test_torch_export" not in exported.SerializeToString()


@pytest.mark.parametrize("head", [InPlaceMaxNorm, NoGradMaxNorm])
def test_the_module_and_the_process_are_untouched(head, capfd, recwarn):
    def forward(self, x):
        print("a message from forward", random.random(), np.random.rand(), torch.rand(1))
        self.calls.append(x)
        self.count += 1
        return inner(x)  # a closure, which a deep copy would leave pointing at the original

    inner = decoder(head)
    inner.dropout.eval()
    inner.temporal.requires_grad_(False)
    saved = torch.ones(1, requires_grad=True) * 2
    module = Function(forward, inner=inner, calls=[], count=0, lock=threading.Lock(), saved=saved)

    def state():
        tensors = module.state_dict(keep_vars=True).items()
        return (
            [(name, id(x), x.requires_grad, x._version, x.tolist()) for name, x in tensors],
            [(type(layer), layer.training, sorted(vars(layer))) for layer in module.modules()],
            (len(module.calls), module.count, inner.second_norm.momentum),
            (torch.get_rng_state().tolist(), np.random.get_state()[2], random.getstate()),
        )

    before = state()
    model = export_module(module, EXAMPLE)
    assert state() == before
    assert capfd.readouterr() == ("", "") and not recwarn
    assert_same_function(model, inner)


def test_a_failure_leaves_the_module_untouched():
    module = decoder()
    weight = module.head.weight
    with pytest.raises(ModelError, match=r"fails on an input of shape \(2, 5, 32\)"):
        export_module(module, torch.zeros(2, 5, 32))
    assert module.first_norm.training and module.head.weight is weight


def test_a_float64_module_and_a_numpy_batch():
    module = decoder().double()
    model = export_module(module, np.ones((7, *SHAPE)))
    assert module.head.weight.dtype == torch.float64
    assert_same_function(model, decoder())


def attention(self, x):
    tokens = torch.cat([self.token.expand(len(x), -1, -1), self.embed(x).transpose(1, 2)], 1)
    code = torch.zeros(9, 8)
    code[:, ::2] = torch.sinc(torch.arange(9.0)[:, None] / 4)
    first, second = self.encoder(tokens + code).chunk(2, dim=-1)
    return sum((first * second.sigmoid()).unbind(1))


def transformer():
    return Function(
        attention,
        embed=nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 8, 4, 4)),
        token=nn.Parameter(torch.randn(1, 1, 8)),
        encoder=nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    )


def orthogonal():
    return nn.Sequential(nn.utils.parametrizations.orthogonal(nn.Linear(32, 32)), nn.Dropout1d())


def weight_norm_by_hook():
    with pytest.warns(FutureWarning):
        return nn.utils.weight_norm(nn.Conv1d(4, 3, 5))


def squeezing():
    return Function(lambda self, x: self.conv(x).squeeze(), conv=nn.Conv1d(4, 3, 32))


def switching_modes():
    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            x = x.tanh()
            with torch.enable_grad():
                y = self.head(x)
        return x + y

    return Function(forward, head=nn.Linear(32, 32))


def changing_a_constant():
    def forward(self, x):
        gain = self.gain.clone()
        x = x - gain
        gain += 1
        return x * gain

    return Function(forward, gain=nn.Parameter(torch.randn(32)))


@pytest.mark.parametrize(
    "make",
    [transformer, orthogonal, weight_norm_by_hook, squeezing, switching_modes, changing_a_constant],
)
def test_other_modules(make):
    module = make()
    assert_same_function(export_module(module, EXAMPLE), module)


def test_a_compiled_module_inside_inference_mode():
    module = nn.Linear(32, 2)
    with torch.inference_mode():
        model = export_module(torch.compile(module, backend="eager"), EXAMPLE)
    assert_same_function(model, module)


def test_a_batch_size_that_is_built_in():
    module = Function(lambda self, x: self.head(x.view(5, -1)), head=nn.Linear(128, 2))
    assert_same_function(export_module(module, torch.zeros(5, *SHAPE)), module)


def test_several_outputs_and_a_trial_written_into_zeros():
    def forward(self, x):
        padded = torch.zeros(len(x), 6, 32)
        padded[:, 1:5] = x
        return {"padded": padded * 2, "nothing": None, "mean": x.mean(2)}

    x = signed_trials(SHAPE)
    padded, mean = onnx_runtime(export_module(Function(forward), EXAMPLE), x)
    assert_close(padded, np.pad(x * 2, [(0, 0), (1, 1), (0, 0)]))
    assert_close(mean, x.mean(2))


def test_a_wrong_export_is_caught():
    module = Function(lambda self, x: x * (1.01 if torch.compiler.is_exporting() else 1))
    with pytest.raises(CheckError, match="does not match"):
        export_module(module, EXAMPLE)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Function(lambda self, x: x if x.sum() > -1e9 else -x), "torch.export cannot trace"),
        (Function(lambda self, x: x.special_function()), "fails on an input.*special_function"),
        (Function(lambda self, x: torch.special.bessel_j0(x)), "cannot translate.*bessel_j0"),
        (Function(lambda self, x: x - x.mean(0)), "other trials"),
        (Function(lambda self, x: nn.functional.dropout(x)), "chance"),
        (Function(lambda self, x: x.sum()), "batch on their first axis"),
        (Function(lambda self, x: x.argmax(1)), "int64, not floating point"),
        (Function(lambda self, x: "left hand"), "must return tensors"),
        (
            Function(lambda self, x: self.gru(x)[0], gru=nn.GRU(32, 2, batch_first=True)),
            "recurrent",
        ),
        (nn.Bilinear(32, 32, 2), "input2"),
        (nn.LazyLinear(2), "no values yet"),
        (nn.Linear(32, 2, device="meta"), "no values yet"),
    ],
)
def test_an_unusable_module_gets_one_line(module, message):
    with pytest.raises(ModelError, match=message) as caught:
        export_module(module, EXAMPLE)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "example", [None, (EXAMPLE, EXAMPLE), EXAMPLE.long(), torch.zeros(4), np.zeros((0, *SHAPE))]
)
def test_an_unusable_example_is_refused(example):
    with pytest.raises(InputError, match="example_input"):
        export_module(nn.ReLU(), example)


def test_a_state_dict_is_not_a_model():
    with pytest.raises(InputError, match=r"must be a torch\.nn\.Module"):
        export_module(decoder().state_dict(), EXAMPLE)


@pytest.mark.parametrize("name", ["torch_export", "torch_view"])
def test_missing_torch_gives_the_install_command(name):
    code = f"import sys; sys.modules['torch'] = None; import orbitalc.frontend.{name}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    last_line = result.stderr.splitlines()[-1]
    assert "MissingToolError" in last_line and '"torch>=' in last_line
