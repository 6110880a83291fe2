"""Turns an ONNX model into a graph by running it symbolically on a batch of one."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from orbitalc.errors import ModelError
from orbitalc.frontend import filter_bank
from orbitalc.frontend.batch_axes import find_batch_axes
from orbitalc.frontend.filter_bank import NotAFilterError, Spectrum
from orbitalc.frontend.folding import evaluate
from orbitalc.frontend.folding_work import Work
from orbitalc.frontend.inlining import body_of, branch_of, names_read
from orbitalc.frontend.limits import MAX_ELEMENTS, check_batch, check_bytes, check_nodes, check_size
from orbitalc.graph import FLOAT32, Array, Constant, Graph, Node, Port, Role, Shape, Value
from orbitalc.ops import Binary, placeholder
from orbitalc.ops.base import require
from orbitalc.ops.layout import rearrange, with_rank
from orbitalc.ops.passthrough import FLOAT_TYPES
from orbitalc.ops.reader import READERS, OnnxNode
from orbitalc.ops.window import WindowOp
from orbitalc.ops.writer import FIXED_MARK

OLDEST_OPSET = 7  # before it, broadcasting had other rules
_STANDARD = ("", "ai.onnx")
_COMPLEX = (onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128)
_RECURRENT = ("LSTM", "GRU", "RNN")
_ON_INTEGERS = ("QLinear", "ConvInteger", "MatMulInteger", "DynamicQuantize")
_TOLERATED = {*READERS, "Shape", "Size", "ConstantOfShape", "Range", "Equal", "Mod", "If"}

Known = Value | Spectrum


def from_onnx(model: onnx.ModelProto, input_shape: Sequence[int] | None = None) -> Graph:
    """`input_shape` is that of one trial, for a model that leaves it open."""
    check_nodes(model)
    if model.functions:
        from onnx.inliner import inline_local_functions

        try:
            model = inline_local_functions(model)
        except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            raise ModelError(f"the model's functions are malformed: {error}") from None
    _check_names(model)
    plain_transforms: set[str] = set()
    while True:  # each turn settles at least one more DFT
        try:
            return _Importer(model, input_shape, plain_transforms).run()
        except NotAFilterError as error:
            plain_transforms |= error.origins


def _check_names(model: onnx.ModelProto) -> None:
    graph = model.graph
    made = (name for node in graph.node for name in node.output if name)
    names = Counter([trial_input(model).name, *(x.name for x in graph.initializer), *made])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ModelError(f"the model is malformed: several tensors are named {repeated[0]!r}")


def trial_input(model: onnx.ModelProto) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    names = [value.name for value in inputs]
    require(
        len(inputs) == 1, f"a model must have one input, and this one has {len(names)}: {names}"
    )
    return inputs[0]


def port_of(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    kinds = {number: name for name, number in onnx.TensorProto.DataType.items()}
    kind = kinds.get(tensor.elem_type, "an unknown type")
    require(tensor.elem_type in FLOAT_TYPES, f"{value.name!r} holds {kind}, not floating point")
    first = tensor.shape.dim[0] if tensor.shape.dim else onnx.TensorShapeProto.Dimension()
    batch = first.dim_value if first.dim_value > 0 else first.dim_param or "batch"
    return Port(value.name, batch, helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def standard_opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in _STANDARD), default=0)


def _trial_shape(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> Shape:
    dims = value.type.tensor_type.shape.dim
    shape = tuple(dim.dim_value for dim in dims[1:])
    shown = " x ".join(str(dim.dim_value or dim.dim_param or "?") for dim in dims) or "unknown"
    declared = f"input {value.name!r} has shape {shown}"
    if given is not None:
        if dims and len(given) > len(shape):  # axes of size 1 may be added or left out
            given = [n for n in given if n != 1]
        if len(given) < len(shape):
            sizes = iter(given)
            given = [*(1 if n == 1 else next(sizes, 0) for n in shape), *sizes]
        fits = len(given) == len(shape) and all(
            n < 1 or n == m for n, m in zip(shape, given, strict=True)
        )
        require(fits or not dims, f"{declared}, so one trial cannot have shape {tuple(given)}")
        shape = tuple(given)
    require(len(dims) != 1, f"{declared}; it needs a batch axis first")
    require(
        shape and min(shape) > 0,
        f"{declared}; give the shape of one trial, without the batch axis, with --input-shape",
    )
    check_size(shape)
    return shape


class _Importer:
    def __init__(
        self, model: onnx.ModelProto, input_shape: Sequence[int] | None, plain_transforms: set[str]
    ) -> None:
        self.plain_transforms = plain_transforms
        self.model, self.opset = model, standard_opset(model)
        require(self.opset >= OLDEST_OPSET, f"opset {self.opset} is older than {OLDEST_OPSET}")
        declared = trial_input(model)
        self.port = port_of(declared)
        self.input = placeholder(*_trial_shape(declared, input_shape), name=self.port.name)
        self.values: dict[str, Known] = {t.name: _constant(t) for t in model.graph.initializer}
        self.values[self.port.name] = with_rank(self.input, len(self.input.shape) + 1)
        self.faults: list[str] = []
        self.read: set[str] = set()
        self.batch = self.port.batch if isinstance(self.port.batch, int) else None
        self.folded_bytes, self.work = 0, Work()
        check_batch(self.batch or 1, self.input.size)

    def run(self) -> Graph:
        self._visit_all(self.model.graph.node, [value.name for value in self.model.graph.output])
        if self.faults:
            count = f"{len(self.faults)} node{'s' * (len(self.faults) > 1)}"
            if self.batch not in (None, 1) and not all(
                f.endswith("supported") for f in self.faults
            ):
                self.faults.append("try exporting it with a batch of 1, or a dynamic one")
            raise ModelError(f"cannot import {count}: " + "; ".join(self.faults))
        declared = self.model.graph.output
        require(
            len({value.name for value in declared}) == len(declared), "an output is listed twice"
        )
        outputs = tuple(self._output(value.name) for value in declared)
        metadata = {entry.key: entry.value for entry in self.model.metadata_props}
        graph = Graph(self.input, outputs, self.port, tuple(map(port_of, declared)), metadata)
        _check_tensors(graph)
        return graph

    def _visit_all(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> None:
        """Visits the nodes that these outputs need."""
        wanted, needed = set(outputs), []
        for node in reversed(nodes):
            if wanted.intersection(node.output):
                needed.append(node)
                wanted.update(names_read(node))
        self.read |= wanted
        for node in reversed(needed):
            try:
                with np.errstate(all="ignore"):  # `_check_tensors` names the weight
                    self._visit(node)
            except ModelError as error:
                self._record(node, str(error))
            except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
                self._record(node, f"it is malformed ({error})")

    def _inlined(self, node: onnx.NodeProto, inputs: dict[str, Known]) -> bool:
        """Visits the nodes that this one stands for, if it has no reader of its own."""
        if node.op_type == "If":
            condition = inputs[node.input[0]]
            if not isinstance(condition, Constant):
                raise ModelError("a branch that depends on the trial is not supported")
            self._visit_all(branch_of(node, condition.array.item()), node.output)
            return True
        if node.op_type in _TOLERATED or not any(isinstance(x, Node) for x in inputs.values()):
            return False
        body = body_of(node, self.opset, [_type_of(inputs.get(name)) for name in node.input])
        faults = len(self.faults)
        self._visit_all(body or [], [name for name in node.output if name in self.read])
        failed, self.faults = len(self.faults) > faults, self.faults[:faults]
        require(body and not failed, "the operator is not supported")
        return True

    def _visit(self, node: onnx.NodeProto) -> None:
        require(node.domain in _STANDARD, f"operators of domain {node.domain!r} are not supported")
        require(node.op_type not in _RECURRENT, "recurrent layers are not supported")
        require(
            not node.op_type.startswith(_ON_INTEGERS),
            "it computes on integers; quantize the model statically, in the QDQ format",
        )
        names = [name for name in node.input if name]
        if not all(name in self.values for name in names):
            require(self.faults, f"nothing before it makes its inputs {names}")
            # Without shapes only the operator can be judged, and shape arithmetic cannot.
            require(node.op_type in _TOLERATED, "the operator is not supported")
            self._stand_in(node)
            return
        inputs = {name: self.values[name] for name in names}
        if self._inlined(node, inputs):
            return
        results = self._results(node, inputs)
        for result in results:
            check_size(result.shape)
        self.values.update(zip(node.output, results, strict=False))
        extra = self.read.intersection(node.output[len(results) :])
        require(not extra, f"its outputs {sorted(extra)} are not supported")

    def _results(self, node: onnx.NodeProto, inputs: dict[str, Known]) -> Sequence[Known]:
        if node.op_type in ("Shape", "Size"):
            bounds = _attributes(node)
            shape = np.array(inputs[node.input[0]].shape, np.int64)
            shape = shape[bounds.get("start") : bounds.get("end")]
            return [Constant(shape if node.op_type == "Shape" else np.array(shape.prod()))]
        if node.op_type == "CastLike" and isinstance(inputs[node.input[1]], Node):
            inputs[node.input[1]] = Constant(np.zeros(1, np.float32))
        constants = {name: x for name, x in inputs.items() if isinstance(x, Constant)}
        if len(constants) == len(inputs):
            arrays = self._folded(node, {name: x.array for name, x in constants.items()})
            # A computed weight is named after the largest tensor that went into it.
            main = max(constants.values(), key=lambda x: x.array.size, default=None)
            learned = main and (main.dtype.kind == "f" or node.op_type == "DequantizeLinear")
            role = "weight" if not main else main.role if learned else "fixed"
            return [_known(a, main.name if main else node.output[0], role) for a in arrays]
        transforms = node.op_type == "DFT" and node.output[0] not in self.plain_transforms
        if transforms and isinstance(inputs[node.input[0]], Node):
            inputs[node.input[0]] = filter_bank.begin(
                self._for_reader(node, inputs), node.output[0]
            )
        if any(isinstance(value, Spectrum) for value in inputs.values()):
            spectra = filter_bank.step(node, inputs, self.opset, self.work)
            ends = node.op_type == "DFT" and _attributes(node).get("inverse")
            return [filter_bank.finish(spectra[0], _name(node))] if ends else spectra
        require(node.op_type in READERS, "the operator is not supported")
        _check_attributes(node, self.opset)
        result = READERS[node.op_type](self._for_reader(node, inputs))
        return [result] if isinstance(result, Node | Constant) else result

    def _folded(self, node: onnx.NodeProto, inputs: dict[str, Array]) -> list[Array]:
        """Every result is kept until the import ends, so together they have a limit."""
        check_bytes("the computed weights", self.folded_bytes)
        arrays = evaluate(node, inputs, self.opset, self.work)
        self.folded_bytes += sum(
            x.nbytes for x in arrays if not any(np.may_share_memory(x, y) for y in inputs.values())
        )
        return arrays

    def _for_reader(self, node: onnx.NodeProto, inputs: dict[str, Any]) -> OnnxNode:
        return OnnxNode(
            node.op_type,
            _name(node),
            [inputs.get(name) for name in node.input],
            _attributes(node),
            self.opset,
            len(node.output),
            self.batch,
            lambda: self._batch_axes.get(node.output[0]),
        )

    @cached_property
    def _batch_axes(self) -> dict[str, int]:
        names = [node.output[0] for node in self.model.graph.node if node.op_type == "Reshape"]
        return find_batch_axes(self.model, self.port, self.input.shape, names)

    def _record(self, node: onnx.NodeProto, problem: str) -> None:
        self.faults.append(f"{node.op_type} {_name(node)!r}: {problem}")
        self._stand_in(node)

    def _stand_in(self, node: onnx.NodeProto) -> None:
        """Goes on past a fault with ONNX's own shapes, so that later faults are found too."""
        for name in node.output:
            if name in self._inferred_shapes:
                self.values[name] = placeholder(*self._inferred_shapes[name])

    @cached_property
    def _inferred_shapes(self) -> dict[str, Shape]:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.value_info[:]
        shape = (1, *self.input.shape)
        kind = helper.np_dtype_to_tensor_dtype(self.port.dtype)
        trial_input(model).type.CopyFrom(helper.make_tensor_type_proto(kind, shape))
        try:
            inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return {}
        shapes = {
            value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
            for value in inferred
        }
        known = {name: shape for name, shape in shapes.items() if shape and min(shape) > 0}
        return {name: shape for name, shape in known.items() if math.prod(shape) <= MAX_ELEMENTS}

    def _output(self, name: str) -> Node:
        value = self.values.get(name)
        if isinstance(value, Spectrum):
            raise NotAFilterError(value)
        if not isinstance(value, Node):
            raise ModelError(f"output {name!r} does not depend on the input")
        require(name != self.port.name, f"output {name!r} is the input itself")
        require(value.shape[:1] == (1,), f"output {name!r} must have the batch on its first axis")
        return rearrange(value, range(1, len(value.shape)))


def _check_tensors(graph: Graph) -> None:
    for node in graph.nodes:
        check_size(node.shape)
        if isinstance(node.op, WindowOp):  # its input is padded in memory
            filters, *sizes = node.source.shape
            spans = zip(node.op.windows, sizes, strict=True)
            check_size((filters, *(sum(x.pads) + size for x, size in spans)))
        for constant in node.constants:
            # An attention mask may add minus infinity. No weight may hold it.
            finite = isinstance(node.op, Binary) or np.isfinite(constant.array).all()
            require(not np.isnan(constant.array).any(), f"weight {constant.name!r} holds NaN")
            require(finite, f"weight {constant.name!r} holds infinite values")


def _constant(tensor: onnx.TensorProto) -> Constant:
    role: Role = "fixed" if tensor.doc_string == FIXED_MARK else "weight"
    check_size(tuple(tensor.dims))
    require(tensor.data_type not in _COMPLEX, f"weight {tensor.name!r} holds complex numbers")
    try:
        return _known(numpy_helper.to_array(tensor), tensor.name, role)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"weight {tensor.name!r} is damaged: {error}") from None


def _known(array: Array, name: str, role: Role) -> Constant:
    is_mask = array.dtype.kind == "f" and np.isinf(array).any()
    return Constant(array, name, "fixed" if is_mask else role)


def _type_of(value: Known | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    dtype = value.dtype if isinstance(value, Constant) else FLOAT32
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), value.shape)


def _name(node: onnx.NodeProto) -> str:
    return str(node.name or node.output[0])


def _check_attributes(node: onnx.NodeProto, opset: int) -> None:
    """Readers pass their values on, into the model that is written and into C."""
    if not onnx.defs.has(node.op_type, opset):
        return
    known: Any = onnx.defs.get_schema(node.op_type, opset).attributes
    for entry in node.attribute:
        fits = entry.name not in known or entry.type == known[entry.name].type.value
        require(fits, f"its attribute {entry.name!r} has the wrong type")


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
