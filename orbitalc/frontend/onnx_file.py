"""Reads an ONNX file, with one clear message for each way it can be damaged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message
from onnx import external_data_helper

from orbitalc.errors import InputError, ModelError
from orbitalc.files.checksums import holds
from orbitalc.frontend.limits import check_bytes, check_nodes
from orbitalc.ops.base import require

# Exporters put long notes there, which nothing reads.
_UNREAD = ("doc_string", "producer_name", "producer_version")


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model with its external data inside it."""
    require_file(path)
    check_bytes(str(path), path.stat().st_size)
    damaged = ModelError(
        f"{path} is not an ONNX model, or it is truncated or damaged; "
        "export the model as ONNX or .pt2, or copy it again"
    )
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        check_nodes(model)
        external = list(filter(external_data_helper.uses_external_data, _tensors(model)))
    except (DecodeError, UnicodeError):
        raise damaged from None
    if not (model.graph.output and model.opset_import):
        raise damaged
    try:
        _load_external_data(external, path)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"the external data of {path} cannot be read: {error}") from None
    return model


def require_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(
            f"{path} is a folder; give a model file, such as an artifact's source.onnx"
        )
    if not path.is_file():
        problem = "is not a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; give the path of an ONNX or .pt2 file")


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Wherever they are. ONNX's own search misses sparse tensors and functions' defaults.

    On the way it refuses text that is not UTF-8, which protobuf hands over as bytes.
    """
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        _require_text([message.name, *(entry.value for entry in message.external_data)])
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors(inner)
        elif field.type == field.TYPE_STRING and field.name not in _UNREAD:
            _require_text([value] if isinstance(value, str | bytes) else value)


def _require_text(values: Sequence[str | bytes]) -> None:
    if bytes in map(type, values):
        raise UnicodeError


def _load_external_data(tensors: Sequence[onnx.TensorProto], path: Path) -> None:
    """All of it, so that no runtime ever looks for a file that the model names."""
    total = 0
    for tensor in tensors:
        place = external_data_helper.ExternalDataInfo(tensor)
        name, file = place.location, path.parent / place.location
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        require(inside, f"{name!r} is outside the model's folder; save the model as one file")
        found = holds(path.parent, name) and not file.is_symlink()
        if not found:
            raise ModelError(
                f"its weights are in {name!r}, which is missing or a link; "
                "put that file in the model's folder"
            )
        # Many tensors may name the same bytes.
        total += place.length or max(file.stat().st_size - (place.offset or 0), 0)
    check_bytes("its tensors", total)
    for tensor in tensors:
        external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT  # onnx 1.17 leaves these two
        del tensor.external_data[:]


def read_metadata(path: Path) -> dict[str, str]:
    return {entry.key: entry.value for entry in read_onnx(path).metadata_props}
