"""Reads an ONNX file, with one clear message for each way it can be damaged."""

from __future__ import annotations

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from orbitalc.errors import InputError, ModelError

MAX_MODEL_BYTES = 2**30


def read_onnx(path: Path) -> onnx.ModelProto:
    """The model with its external data inside it."""
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    _check_size(path, path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or it is truncated") from None
    if not (model.graph.output and model.opset_import):
        raise ModelError(f"{path} is not an ONNX model, or it is truncated")
    external = filter(external_data_helper.uses_external_data, model.graph.initializer)
    names = {e.value for tensor in external for e in tensor.external_data if e.key == "location"}
    for name in sorted(names):
        if not (path.parent / name).is_file():
            raise ModelError(
                f"{path} keeps its weights in the external data file {name!r}, which is missing; "
                "put it in the same folder"
            )
    _check_size(path, sum((path.parent / name).stat().st_size for name in names))
    try:
        external_data_helper.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ModelError(f"the external data of {path} cannot be read: {error}") from None
    return model


def _check_size(path: Path, size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelError(f"{path} takes {size >> 20} MiB; the limit is {MAX_MODEL_BYTES >> 20} MiB")


def read_metadata(path: Path) -> dict[str, str]:
    return {entry.key: entry.value for entry in read_onnx(path).metadata_props}
