"""Functions of one element. A new one is a row in `_FUNCTIONS`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from orbitalc.graph import Node
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import Expr, call
from orbitalc.ops.base import Op, require
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

_TANH_GELU = math.sqrt(2 / math.pi), 0.044715


@dataclass(frozen=True)
class _Function:
    """`loops`, `torch` and `onnx` each take the operator's parameters last."""

    loops: Callable[..., Expr]
    torch: Callable[..., Any]
    attributes: Mapping[str, float] = field(default_factory=dict)
    onnx: Callable[..., str] | None = None  # for what is not one node with those attributes


def _scaled(x: Expr, factor: float) -> Expr:
    return x if factor == 1 else x * factor


def _elu(x: Expr, alpha: float) -> Expr:
    return call("if_negative", x, _scaled(call("expm1", x), alpha), x)


def _leaky_relu(x: Expr, alpha: float) -> Expr:
    return call("max", x * alpha, x) if 0 < alpha <= 1 else call("if_negative", x, x * alpha, x)


def _clip(x: Expr, low: float, high: float) -> Expr:
    x = x if low == -math.inf else call("max", low, x)
    return x if high == math.inf else call("min", high, x)


def _sigmoid(x: Expr) -> Expr:
    return call("div", 1.0, call("exp", -x) + 1.0)


def _softplus(x: Expr) -> Expr:
    small = call("exp", -call("abs", x))
    # Adding 1 would round away a tiny term, whose logarithm is a short series.
    series = small - small * small * (small * (-1 / 3) + 0.5)
    return call("max", 0.0, x) + call("if_negative", small - 0.01, series, call("log", small + 1.0))


def _power(x: Expr, exponent: float) -> Expr:
    if exponent < 0:
        return call("div", 1.0, _power(x, -exponent))
    if exponent == 0.5:
        return call("sqrt", x)
    if exponent != int(exponent):
        return call("exp", call("log", x) * exponent)
    if exponent <= 1:
        return x if exponent else x * 0.0 + 1.0
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _tanh_gelu(x: Expr) -> Expr:
    scale, cubic = _TANH_GELU
    return x * _sigmoid(x * (x * x * (2 * scale * cubic) + 2 * scale))


def _write_gelu(out: OnnxWriter, x: Node, curve: str) -> str:
    return out.add("Mul", out.add("Mul", x, out.add("Add", curve, 1.0)), 0.5)


def _write_tanh_gelu(out: OnnxWriter, x: Node) -> str:
    scale, cubic = _TANH_GELU
    inner = out.add("Add", x, out.add("Mul", out.add("Pow", x, 3.0), cubic))
    return _write_gelu(out, x, out.add("Tanh", out.add("Mul", inner, scale)))


def _write_clip(out: OnnxWriter, x: Node, *bounds: float) -> str:
    return out.add("Clip", x, *(bound if math.isfinite(bound) else None for bound in bounds))


def _write_power(out: OnnxWriter, x: Node, exponent: float) -> str:
    return out.add("Mul", x, x) if exponent == 2 else out.add("Pow", x, exponent)


def _primitive(name: str) -> _Function:
    return _Function(lambda x: call(name, x), lambda f, x: getattr(x, name)())


# The torch column gets `torch.nn.functional` first, so that this module never imports torch.
_FUNCTIONS = {
    **{name: _primitive(name.lower()) for name in ("Abs", "Erf", "Exp", "Log", "Neg", "Sqrt")},
    "Tanh": _primitive("tanh"),
    "Celu": _Function(
        lambda x, alpha: _elu(x * (1 / alpha), 1) * alpha,
        lambda f, x, alpha: f.celu(x, alpha),
        {"alpha": 1.0},
    ),
    "Clip": _Function(_clip, lambda f, x, low, high: x.clamp(low, high), onnx=_write_clip),
    "Elu": _Function(_elu, lambda f, x, alpha: f.elu(x, alpha), {"alpha": 1.0}),
    "Gelu": _Function(
        lambda x: x * (call("erf", x * math.sqrt(0.5)) * 0.5 + 0.5),
        lambda f, x: f.gelu(x),
        onnx=lambda out, x: _write_gelu(out, x, out.add("Erf", out.add("Div", x, math.sqrt(2)))),
    ),
    "HardSigmoid": _Function(
        lambda x, alpha, beta: _clip(x * alpha + beta, 0.0, 1.0),
        lambda f, x, alpha, beta: (x * alpha + beta).clamp(0.0, 1.0),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "HardSwish": _Function(
        lambda x: x * _clip(x * (1 / 6) + 0.5, 0.0, 1.0), lambda f, x: f.hardswish(x)
    ),
    "LeakyRelu": _Function(_leaky_relu, lambda f, x, a: f.leaky_relu(x, a), {"alpha": 0.01}),
    "Mish": _Function(
        lambda x: x * call("tanh", _softplus(x)),
        lambda f, x: f.mish(x),
        onnx=lambda out, x: out.add("Mul", x, out.add("Tanh", out.add("Softplus", x))),
    ),
    "Pow": _Function(_power, lambda f, x, exponent: x**exponent, onnx=_write_power),
    "Reciprocal": _Function(lambda x: call("div", 1.0, x), lambda f, x: x.reciprocal()),
    "Relu": _Function(lambda x: call("max", 0.0, x), lambda f, x: f.relu(x)),
    "Selu": _Function(
        lambda x, alpha, gamma: _elu(x, alpha) * gamma,
        lambda f, x, alpha, gamma: f.elu(x, alpha) * gamma,
        {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805},
    ),
    "Sigmoid": _Function(_sigmoid, lambda f, x: x.sigmoid()),
    "Softplus": _Function(_softplus, lambda f, x: f.softplus(x)),
    "TanhGelu": _Function(
        _tanh_gelu, lambda f, x: f.gelu(x, approximate="tanh"), onnx=_write_tanh_gelu
    ),
}


@dataclass(frozen=True)
class Unary(Op):
    pointwise: ClassVar[bool] = True
    kind: str
    parameters: tuple[float, ...] = ()

    @property
    def title(self) -> str:
        return self.kind

    def write(self, node: Node, out: OnnxWriter) -> str:
        function = _FUNCTIONS[self.kind]
        if function.onnx:
            return function.onnx(out, node.source, *self.parameters)
        attributes = dict(zip(function.attributes, self.parameters, strict=True))
        return out.add(self.kind, node.source, **attributes)

    def torch(self, node: Node, *inputs: Any, training: bool = False) -> Any:
        from torch.nn import functional

        return _FUNCTIONS[self.kind].torch(functional, inputs[0], *self.parameters)

    def lower(self, node: Node, loops: Lowering) -> Tensor:
        return loops.pointwise(node, lambda x: _FUNCTIONS[self.kind].loops(x, *self.parameters))

    def trace(self, node: Node, filters: FilterTrace) -> Labels:
        return filters[node.source]


@reads(*_FUNCTIONS.keys() - {"Clip", "Gelu", "Pow", "TanhGelu"})
def _read_unary(node: OnnxNode) -> Node:
    defaults = _FUNCTIONS[node.op_type].attributes
    parameters = tuple(float(node.get(name, default)) for name, default in defaults.items())
    return Unary(node.op_type, parameters)(node.x, name=node.name)


@reads("Clip")
def _read_clip(node: OnnxNode) -> Node:
    bounds = node.scalar("min", 1, -math.inf), node.scalar("max", 2, math.inf)
    return Unary("Clip", bounds)(node.x, name=node.name)


@reads("Gelu")
def _read_gelu(node: OnnxNode) -> Node:
    kind = "TanhGelu" if node.get("approximate") == "tanh" else "Gelu"
    return Unary(kind)(node.x, name=node.name)


@reads("Pow")
def _read_power(node: OnnxNode) -> Node:
    exponent = node.scalar("exponent", 1, 1.0)
    require(len(node.value(1).shape) <= len(node.x.shape), "its exponent adds axes")
    return Unary("Pow", (exponent,))(node.x, name=node.name)
