"""Reads a .pt2 file as data.

`torch.export.load` unpickles weights and example inputs, evaluates shape expressions and guards,
pastes names into source code, calls any function that it can reach from `torch`, and loads
compiled libraries. So it is not used. This reads the JSON and the raw tensors, opens no other
entry, and calls nothing but tensor operators and arithmetic on sizes.
"""

from __future__ import annotations

import json
import math
import operator
import re
import zipfile
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from orbitalc.data.npz_file import check_directory
from orbitalc.errors import ModelError
from orbitalc.frontend.limits import MAX_MODEL_BYTES, MAX_NODES, check_batch, check_size
from orbitalc.frontend.onnx_file import require_file
from orbitalc.frontend.torch_folding import MODE_BLOCKS
from orbitalc.ops.base import require

_SCHEMA_VERSION = 8
_MAX_JSON_BYTES = 2**26  # as Python objects it takes many times that
# The numbering is that of torch/_export/serde/schema.py.
_DTYPES = {
    1: torch.uint8,
    2: torch.int8,
    3: torch.int16,
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    10: torch.complex64,
    11: torch.complex128,
    12: torch.bool,
    13: torch.bfloat16,
}
_LITERALS = {f"as_{kind}{s}" for kind in ("int", "float", "bool", "string") for s in ("", "s")}
_ARITHMETIC = ("add", "sub", "mul", "floordiv", "truediv", "mod", "neg", "and_", "or_")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SIZE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC + _COMPARISONS},
    "math.trunc": math.trunc,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "torch.sym_max": max,
    "torch.sym_min": min,
}
# Other private operators may trust their arguments with memory.
_PRIVATE_OPERATORS = (
    *("_adaptive_avg_pool2d", "_fft_c2c", "_fft_c2r", "_fft_r2c", "_log_softmax", "_softmax"),
    *("_native_batch_norm_legit_no_training", "_to_copy", "_unsafe_view", "_weight_norm"),
)
_ASSERTIONS = ("torch.ops.aten._assert_", "torch.ops.aten.sym_constrain_range")


class ArchivedProgram(nn.Module):
    """The file's program as a module. `names` has the file's name for each of its tensors."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        require_file(path)
        self.names: dict[str, str] = {}
        try:
            with zipfile.ZipFile(path) as archive:
                self._read(_Entries(archive))
        except ModelError as error:
            raise ModelError(f"cannot read {path}: {error}") from None
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError),
            *(AttributeError, LookupError, TypeError, ValueError, ArithmeticError),
        ) as error:
            raise ModelError(f"{path} is not a .pt2 file, or it is damaged: {error!r}") from None

    def _read(self, entries: _Entries) -> None:
        program = entries.record("models/model.json")
        version = program["schema_version"]["major"]
        require(version == _SCHEMA_VERSION, f"its format is {version!r}, not {_SCHEMA_VERSION}")
        graph, signature = (program["graph_module"][key] for key in ("graph", "signature"))
        self.block = _Block.parse(graph)
        self.sources: list[str | None] = []  # an attribute for each input, or None for the trials
        for kind, spec in map(_tagged, signature["input_specs"]):
            if kind in ("parameter", "buffer", "tensor_constant"):
                name, attribute = str(spec[f"{kind}_name"]), f"tensor_{len(self.names)}"
                tensor = entries.tensor(name)
                if kind == "parameter":
                    self.register_parameter(attribute, nn.Parameter(tensor, False))
                else:
                    self.register_buffer(attribute, tensor)
                self.names[attribute] = name
                self.sources.append(attribute)
            else:
                require(kind == "user_input", f"it has an input of kind {kind!r}, not a tensor")
                self.sources.append(None)
        count = self.sources.count(None)
        require(count == 1, f"a model must have one input, and this one has {count}")
        self._read_input(graph["tensor_values"][self.block.inputs[self.sources.index(None)]])
        self.returned = [_tagged(spec)[0] == "user_output" for spec in signature["output_specs"]]

    def _read_input(self, declared: Any) -> None:
        dtype = _DTYPES[declared["dtype"]]
        require(dtype.is_floating_point, f"its input holds {dtype}, not floating point")
        batch, *trial = map(_size, declared["sizes"])
        require(trial, "its input needs a batch axis first")
        check_size(tuple(trial))
        check_batch(batch, math.prod(trial))
        self.trial_shape = tuple(trial)
        self.batch_sizes = [1, 2] if "as_expr" in declared["sizes"][0] else [batch]

    def forward(self, trials: torch.Tensor) -> list[Any]:
        results = self.block(*(getattr(self, name) if name else trials for name in self.sources))
        return [x for x, returned in zip(results, self.returned, strict=True) if returned]


class _Entries:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        check_directory(archive)
        self.archive, self.budget = archive, MAX_MODEL_BYTES
        # Every entry is in one folder, named after the file as it was saved.
        self.infos = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        require(
            "data.pkl" not in self.infos,
            "it is a pickle from torch.save or torch.jit.save; use torch.export.save",
        )
        configs = [f"data/{kind}/model_{kind}_config.json" for kind in ("weights", "constants")]
        require(
            all(name in self.infos for name in ("models/model.json", *configs)),
            "it holds no program that torch.export.save of PyTorch 2.9 or later wrote",
        )
        self.payloads = {
            name: (config.rpartition("/")[0], payload)
            for config in configs
            for name, payload in self.record(config)["config"].items()
        }

    def record(self, name: str) -> Any:
        fits = self.infos[name].file_size <= _MAX_JSON_BYTES
        require(fits, f"its {name} is past the limit of {_MAX_JSON_BYTES >> 20} MiB")
        return json.loads(self.read(name))

    def read(self, name: str) -> bytes:
        info = self.infos[name]
        self._spend(info.file_size)
        with self.archive.open(info) as entry:
            return entry.read(info.file_size)

    def tensor(self, name: str) -> torch.Tensor:
        folder, payload = self.payloads[name]
        require(not payload["use_pickle"], f"{name!r} is pickled, and unpickling can run code")
        layout = payload["tensor_meta"]
        dtype, shape = _DTYPES[layout["dtype"]], tuple(map(_size, layout["sizes"]))
        check_size(shape)
        if 0 in shape:
            return torch.zeros(shape, dtype=dtype)
        data = bytearray(self.read(f"{folder}/{payload['path_name']}"))
        self._spend(max(math.prod(shape) * dtype.itemsize - len(data), 0))
        strides, offset = list(map(_size, layout["strides"])), _size(layout["storage_offset"])
        return torch.frombuffer(data, dtype=dtype).as_strided(shape, strides, offset).clone()

    def _spend(self, size: int) -> None:
        self.budget -= size
        require(self.budget >= 0, f"it unpacks to more than {MAX_MODEL_BYTES >> 20} MiB")


@dataclass(frozen=True)
class _Result:
    """Stands for an input or an earlier result. Its name is only ever a dictionary key."""

    name: str


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    outputs: Any  # shaped as what the function returns


@dataclass(frozen=True)
class _Block:
    inputs: Sequence[str]
    steps: Sequence[_Step]
    outputs: list[Any]

    @classmethod
    def parse(cls, graph: Any) -> _Block:
        require(len(graph["nodes"]) <= MAX_NODES, f"it has more than {MAX_NODES:,} nodes")
        nodes = [node for node in graph["nodes"] if not node["target"].startswith(_ASSERTIONS)]
        inputs = [getattr(_argument(value), "name", "") for value in graph["inputs"]]
        return cls(inputs, list(map(_step, nodes)), list(map(_argument, graph["outputs"])))

    def __call__(self, *inputs: Any) -> list[Any]:
        values = dict(zip(self.inputs, inputs, strict=True))

        def load(argument: Any) -> Any:
            if isinstance(argument, list):
                return list(map(load, argument))
            return values[argument.name] if isinstance(argument, _Result) else argument

        def store(output: Any, value: Any) -> None:
            if isinstance(output, list):
                for part in zip(output, value or (), strict=False):
                    store(*part)
            elif isinstance(output, _Result):
                values[output.name] = value

        for step in self.steps:
            kwargs = {name: load(argument) for name, argument in step.kwargs.items()}
            store(step.outputs, step.function(*load(step.args), **kwargs))
        return load(self.outputs)


def _step(node: Any) -> _Step:
    target, outputs = node["target"], list(map(_argument, node["outputs"]))
    if target.removeprefix("torch.ops.higher_order.") in MODE_BLOCKS:
        given = (entry["arg"] for entry in node["inputs"])
        body, *operands = dropwhile(lambda setting: "as_graph" not in setting, given)
        block = _Block.parse(body["as_graph"]["graph"])
        return _Step(block, list(map(_argument, operands)), {}, outputs)
    function = _SIZE_ARITHMETIC.get(target) or _tensor_operator(target)
    arguments = [(entry["name"], _argument(entry["arg"])) for entry in node["inputs"]]
    outputs = outputs[0] if len(outputs) == 1 else outputs
    if target in _SIZE_ARITHMETIC:
        return _Step(partial(_on_sizes, function), [value for _, value in arguments], {}, outputs)
    return _Step(function, [], dict(arguments), outputs)


def _on_sizes(function: Callable[..., Any], *operands: Any) -> Any:
    """Python would also multiply a list, and square a number for ever."""
    huge = (isinstance(x, list | str) or (type(x) is int and abs(x) >> 64) for x in operands)
    require(not any(huge), "its arithmetic on sizes is past the limit of 64-bit numbers")
    return function(*operands)


def _tensor_operator(target: str) -> Callable[..., Any]:
    """`torch.ops.aten` also holds TorchScript's built-ins, such as `save`, which have no kernel."""
    match = re.fullmatch(r"torch\.ops\.aten\.(\w+)\.(\w+)", target)
    name, overload = match.groups() if match else ("", "")
    public = not name.startswith("_") or re.fullmatch("__i?(and|or|xor)__", name)
    require(
        match
        and (public or name in _PRIVATE_OPERATORS)
        and name != "from_file"
        and torch._C._dispatch_has_kernel(f"aten::{name}.{overload}".removesuffix(".default")),
        f"it calls {target!r}, which is not a supported tensor operator",
    )
    return getattr(getattr(torch.ops.aten, name), overload)


def _argument(argument: Any) -> Any:
    kind, value = _tagged(argument)
    if kind in _LITERALS:
        return value
    match kind:
        case "as_none" | "as_layout":
            return None
        case "as_name":
            return _Result(value)
        case "as_tensor":
            return _Result(value["name"])
        case "as_tensors":
            return [_Result(item["name"]) for item in value]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _argument(value)
        case "as_sym_ints" | "as_sym_floats" | "as_sym_bools" | "as_optional_tensors":
            return list(map(_argument, value))
        case "as_complex":
            return complex(value["real"], value["imag"])
        case "as_scalar_type":
            return _DTYPES[value]
        case "as_device":
            return torch.device("cpu")
        case "as_memory_format":
            return torch.contiguous_format
    raise ModelError(f"it has an argument of kind {kind!r}, which is not supported")


def _size(size: Any) -> int:
    """A symbolic size is read as the value that it had in the example, never as an expression."""
    kind, value = _tagged(size)
    number = operator.index(value["hint"]["as_int"] if kind == "as_expr" else value)
    require(number >= 0, "it has a negative size")
    return number


def _tagged(union: Any) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value
