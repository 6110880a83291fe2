"""Functions of one element. A new one is a row in `_FUNCTIONS`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from orbitalc.graph import Node
from orbitalc.loops.lowering import Lowering, Tensor
from orbitalc.loops.nest import Expr, call
from orbitalc.ops.base import Op, require
from orbitalc.ops.bounds import AffineMap, Bounds, Fit, Interval, Nonlinear, Relaxation
from orbitalc.ops.curve import Curve
from orbitalc.ops.filters import FilterTrace, Labels
from orbitalc.ops.reader import OnnxNode, reads
from orbitalc.ops.writer import OnnxWriter

if TYPE_CHECKING:
    from orbitalc.ops.term import Term

_TANH_GELU = math.sqrt(2 / math.pi), 0.044715
# Keeps a root's slope at 0 finite, so that it gives 0 and not NaN where no gradient flows.
_SMALLEST_ROOT = 1e-18


@dataclass(frozen=True)
class _Function:
    """Each function takes the operator's parameters last. `slope` takes x and the result first.

    A slope that needs only the result lets generated code forget x.
    """

    loops: Callable[..., Expr]
    torch: Callable[..., Any]
    slope: Callable[..., Term | float]
    curve: Curve | Callable[..., Curve]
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


def _if_positive(x: Term, yes: float, no: float) -> Term:
    return (0.0 - x).if_negative(yes, no)


def _elu_slope(x: Term, y: Term, alpha: float, gamma: float = 1.0) -> Term:
    return (y if min(alpha, gamma) > 0 else x).if_negative(y + alpha * gamma, gamma)


def _inside(x: Term, low: float, high: float) -> Term | float:
    below_high = 1.0 if high == math.inf else (high - x).if_negative(0.0, 1.0)
    return below_high if low == -math.inf else (x - low).if_negative(0.0, below_high)


def _power_slope(x: Term, y: Term, exponent: float) -> Term | float:
    if exponent in (0, 1):
        return exponent
    base = x.at_least(_SMALLEST_ROOT**2) if 0 < exponent < 1 else x
    return base.apply("Pow", exponent - 1) * exponent


def _gelu_slope(x: Term, y: Term) -> Term:
    density = (x * x * -0.5).apply("Exp") * (1 / math.sqrt(2 * math.pi))
    return (x * math.sqrt(0.5)).apply("Erf") * 0.5 + 0.5 + x * density


def _tanh_gelu_slope(x: Term, y: Term) -> Term:
    scale, cubic = _TANH_GELU
    gate = (x * (x * x * cubic + 1.0) * (2 * scale)).apply("Sigmoid")
    return gate + y * (1.0 - gate) * (x * x * (3 * cubic) + 1.0) * (2 * scale)


def _mish_slope(x: Term, y: Term) -> Term:
    gate = x.apply("Softplus").apply("Tanh")
    return gate + x * (1.0 - gate * gate) * x.apply("Sigmoid")


def _elu_curve(alpha: float, gamma: float = 1.0) -> Curve:
    bends, turns = (0.0,) * (not 0 <= alpha <= 1), (0.0,) * (alpha < 0)
    return Curve((alpha >= 0) == (gamma > 0), bends, turns, floor=abs(alpha * gamma))


def _clip_curve(low: float, high: float) -> Curve:
    middle = (low + high) / 2
    return Curve(low > -math.inf, (middle,) * math.isfinite(middle), floor=0.0)


def _power_curve(exponent: float) -> Curve:
    if exponent < 0:
        return Curve(pole=True, floor=0.0)
    if exponent % 2 == 1:
        return Curve(False, (0.0,), floor=0.0)
    return Curve(exponent > 1, turns=(0.0,), floor=0.0)


def _dipping(first_bend: float, lowest: float, second_bend: float) -> Curve:
    return Curve(False, (first_bend, second_bend), (lowest,))


_S_SHAPED = Curve(bends=(0.0,))


def _primitive(name: str, slope: Callable[..., Term | float], curve: Curve) -> _Function:
    return _Function(lambda x: call(name, x), lambda f, x: getattr(x, name)(), slope, curve)


# The torch column gets `torch.nn.functional` first, so that this module never imports torch.
_FUNCTIONS = {
    "Abs": _primitive(
        "abs",
        lambda x, y: x.if_negative(-1.0, _if_positive(y, 1.0, 0.0)),
        Curve(turns=(0.0,), floor=0.0),
    ),
    "Erf": _primitive(
        "erf", lambda x, y: (-x * x).apply("Exp") * (2 / math.sqrt(math.pi)), _S_SHAPED
    ),
    "Exp": _primitive("exp", lambda x, y: y, Curve(floor=0.0)),
    "Log": _primitive("log", lambda x, y: x.apply("Reciprocal"), Curve(False)),
    "Neg": _primitive("neg", lambda x, y: -1.0, Curve(floor=0.0)),
    "Sqrt": _primitive(
        "sqrt",
        lambda x, y: y.at_least(_SMALLEST_ROOT).apply("Reciprocal") * 0.5,
        Curve(False, floor=0.0),
    ),
    "Tanh": _primitive("tanh", lambda x, y: 1.0 - y * y, _S_SHAPED),
    "Celu": _Function(
        lambda x, alpha: _elu(x * (1 / alpha), 1) * alpha,
        lambda f, x, alpha: f.celu(x, alpha),
        lambda x, y, alpha: x.if_negative(y / alpha + 1.0, 1.0),
        lambda alpha: Curve(alpha > 0, floor=abs(alpha)),
        {"alpha": 1.0},
    ),
    "Clip": _Function(
        _clip,
        lambda f, x, low, high: x.clamp(low, high),
        lambda x, y, low, high: _inside(x, low, high),
        _clip_curve,
        onnx=_write_clip,
    ),
    "Elu": _Function(
        _elu, lambda f, x, alpha: f.elu(x, alpha), _elu_slope, _elu_curve, {"alpha": 1.0}
    ),
    "Gelu": _Function(
        lambda x: x * (call("erf", x * math.sqrt(0.5)) * 0.5 + 0.5),
        lambda f, x: f.gelu(x),
        _gelu_slope,
        _dipping(-math.sqrt(2), -0.7517915, math.sqrt(2)),
        onnx=lambda out, x: _write_gelu(out, x, out.add("Erf", out.add("Div", x, math.sqrt(2)))),
    ),
    "HardSigmoid": _Function(
        lambda x, alpha, beta: _clip(x * alpha + beta, 0.0, 1.0),
        lambda f, x, alpha, beta: (x * alpha + beta).clamp(0.0, 1.0),
        lambda x, y, alpha, beta: _inside(x * alpha + beta, 0.0, 1.0) * alpha,
        lambda alpha, beta: Curve(alpha > 0, ((0.5 - beta) / (alpha or 1.0),)),
        {"alpha": 0.2, "beta": 0.5},
    ),
    "HardSwish": _Function(
        lambda x: x * _clip(x * (1 / 6) + 0.5, 0.0, 1.0),
        lambda f, x: f.hardswish(x),
        lambda x, y: (x + 3.0).if_negative(0.0, (3.0 - x).if_negative(1.0, x / 3.0 + 0.5)),
        _dipping(-3.0, -1.5, 3.0),
    ),
    "LeakyRelu": _Function(
        _leaky_relu,
        lambda f, x, alpha: f.leaky_relu(x, alpha),
        lambda x, y, alpha: _if_positive(y if alpha > 0 else x, 1.0, alpha),
        lambda alpha: Curve(alpha <= 1, turns=(0.0,) * (alpha < 0), floor=0.0),
        {"alpha": 0.01},
    ),
    "Mish": _Function(
        lambda x: x * call("tanh", _softplus(x)),
        lambda f, x: f.mish(x),
        _mish_slope,
        _dipping(-2.2563764, -1.1924312, 1.4905712),
        onnx=lambda out, x: out.add("Mul", x, out.add("Tanh", out.add("Softplus", x))),
    ),
    "Pow": _Function(
        _power, lambda f, x, exponent: x**exponent, _power_slope, _power_curve, onnx=_write_power
    ),
    "Reciprocal": _Function(
        lambda x: call("div", 1.0, x),
        lambda f, x: x.reciprocal(),
        lambda x, y: -y * y,
        _power_curve(-1),
    ),
    "Relu": _Function(
        lambda x: call("max", 0.0, x),
        lambda f, x: f.relu(x),
        lambda x, y: _if_positive(y, 1.0, 0.0),
        Curve(floor=0.0),
    ),
    "Selu": _Function(
        lambda x, alpha, gamma: _elu(x, alpha) * gamma,
        lambda f, x, alpha, gamma: f.elu(x, alpha) * gamma,
        _elu_slope,
        _elu_curve,
        {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805},
    ),
    "Sigmoid": _Function(
        _sigmoid, lambda f, x: x.sigmoid(), lambda x, y: y * (-x).apply("Sigmoid"), _S_SHAPED
    ),
    "Softplus": _Function(
        _softplus, lambda f, x: f.softplus(x), lambda x, y: x.apply("Sigmoid"), Curve()
    ),
    "TanhGelu": _Function(
        _tanh_gelu,
        lambda f, x: f.gelu(x, approximate="tanh"),
        _tanh_gelu_slope,
        _dipping(-1.418504, -0.7524614, 1.418504),
        onnx=_write_tanh_gelu,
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

    def slope(self, x: Term, y: Term) -> Term | float:
        """The derivative at x, where the result is y."""
        return _FUNCTIONS[self.kind].slope(x, y, *self.parameters)

    def gradient(self, flow: Term, result: Term, *inputs: Term) -> Sequence[Term]:
        return [flow * self.slope(inputs[0], result)]

    def bounds(self, result: Term, *inputs: Term) -> Bounds:
        return AffineMap(lambda x: x, 0) if self.kind == "Neg" else Nonlinear(self.relax)

    def relax(self, fit: Fit, x: Interval) -> Relaxation:
        curve = _FUNCTIONS[self.kind].curve
        known = curve if isinstance(curve, Curve) else curve(*self.parameters)
        return known.relax(self, fit, x)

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
    require(abs(exponent) <= 1024, f"its exponent {exponent:g} is past the limit of 1,024")
    require(len(node.value(1).shape) <= len(node.x.shape), "its exponent adds axes")
    return Unary("Pow", (exponent,))(node.x, name=node.name)
