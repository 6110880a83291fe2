"""Seeded damage: to bytes, to the fields of an ONNX model, and to JSON."""

import copy

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from onnx import numpy_helper

from orbitalc.ops.reader import READERS

NUMBERS = [0, 1, -1, 2, 3, -2, 5, 7, 16, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("inf"), float("nan")]
VALUES = [*NUMBERS, *REALS, 10**400, None, True, "", "text", "\0", [], {}, [[]], [None], ["a"]]


def damaged_bytes(content, random, within=None):
    """One truncation, deletion, insertion or overwrite, among the first `within` bytes."""
    data, at = bytearray(content), random.randrange(min(within or len(content), len(content)))
    match random.randrange(8):
        case 0:
            del data[random.randrange(len(data)) :]
        case 1:
            del data[at : at + random.randint(1, 16)]
        case 2:
            data[at:at] = random.randbytes(random.randint(1, 8))
        case 3:
            word = random.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\x7f\xff\xff\xff", b"9999"])
            data[at : at + 4] = word
        case 4:
            data[at] = random.choice(b"0123456789-. ")
        case _:
            data[at] ^= 1 << random.randrange(8)
    return bytes(data)


def damaged_json(record, random):
    """One value, at any depth, replaced or removed."""
    record = holder = copy.deepcopy(record)
    while True:
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list)) or random.random() < 0.15:
            break
        holder = holder[key]
    if random.random() < 0.2:
        del holder[key]
    else:
        holder[key] = random.choice(VALUES)
    return record


def damaged_model(model, random):
    """One field, or one value of a tensor, replaced, repeated or removed."""
    model = copy.deepcopy(model)
    message, field, value = random.choice(list(_fields(model)))
    names = [name for node in model.graph.node for name in (*node.input, *node.output)]
    words = list(READERS) if field.name == "op_type" else [*names, ""]
    if field.name == "raw_data":
        array = numpy_helper.to_array(message).copy()
        new = random.choice(REALS if array.dtype.kind == "f" else NUMBERS)
        array.flat[random.randrange(array.size)] = np.array(new).astype(array.dtype)
        message.raw_data = array.tobytes()
    elif random.random() < 0.1 or isinstance(value, Message):
        message.ClearField(field.name)
    elif isinstance(value, int | float | str | bytes):
        setattr(message, field.name, _other(field, words, random))
    else:
        at, choice = random.randrange(len(value)), random.randrange(4)
        if choice == 0:
            value.append(value[at])
        elif choice == 1 or field.message_type:
            del value[at]
        else:
            value[at] = _other(field, words, random)
    return model


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _other(field, words, random):
    choices = {
        FieldDescriptor.TYPE_STRING: words,
        FieldDescriptor.TYPE_BYTES: [b"", b"\xff", b"wrap", b"SAME_LOWER", b"cubic", b"ab,a->"],
        FieldDescriptor.TYPE_FLOAT: REALS,
        FieldDescriptor.TYPE_INT32: range(-1, len(onnx.TensorProto.DataType.keys()) + 2),
        FieldDescriptor.TYPE_ENUM: field.enum_type and list(field.enum_type.values_by_number),
    }
    return random.choice(choices.get(field.type, NUMBERS))
