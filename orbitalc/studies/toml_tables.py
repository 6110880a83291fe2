"""Reads TOML, and checks its tables before anything relies on them."""

from __future__ import annotations

import difflib
import math
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from orbitalc.errors import InputError, MissingToolError
from orbitalc.extras import how_to_install

Table = dict[str, Any]
BACKSLASH_HINT = "put a path with backslashes in 'single quotes'"
_MAX_BYTES = 2**20
_WORDS = {
    str: ("text in quotes", "texts in quotes"),
    int: ("a whole number", "whole numbers"),
    float: ("a number", "numbers"),
    dict: ("a table", "tables, each under a [[heading]]"),
}


def read_toml(path: Path) -> Table:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ModuleNotFoundError:
            raise MissingToolError(
                f"reading TOML needs the package 'tomli'; {how_to_install('study')}"
            ) from None

    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is past the limit of {_MAX_BYTES >> 20} MiB; give a TOML file")
    content = path.read_bytes()
    # Windows programs write UTF-16, or UTF-8 with a byte-order mark.
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return tomllib.loads(content.decode(encoding))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a TOML file in UTF-8; save it in that encoding") from None
    except (ValueError, RecursionError) as error:
        hint = f"; {BACKSLASH_HINT}" * ("\\" in content.decode(encoding))
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from None


def nearest(word: str, choices: Collection[str]) -> str:
    spellings = {choice.lower(): choice for choice in choices}
    return spellings[difflib.get_close_matches(word.lower(), spellings, n=1, cutoff=0)[0]]


def check_choice(word: str, choices: Collection[str], kind: str) -> None:
    if word not in choices:
        raise InputError(f"there is no {kind} {word!r}; the nearest is {nearest(word, choices)!r}")


def check_finite(value: Any, key: str = "") -> None:
    """results.json cannot hold NaN or infinity, and is written after all the work."""
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{key} must be a finite number, not {value}")
    items = [(key, item) for item in value] if isinstance(value, list) else []
    for name, item in value.items() if isinstance(value, dict) else items:
        check_finite(item, name)


def checked(table: Table, types: Mapping[str, Any], required: Collection[str], place: str) -> Table:
    """`place` ends messages, as in " in [[datasets]]". Whole numbers become floats where due."""
    for key in table:
        if key not in types:
            raise InputError(
                f"there is no key {key!r}{place}; the nearest valid key is {nearest(key, types)!r}"
            )
    for key, value in table.items():
        if not _has_type(value, types[key]):
            raise InputError(f"{key}{place} must be {_in_words(types[key])}, not {value!r}")
    if missing := [key for key in required if table.get(key, []) == []]:
        raise InputError(f"{missing[0]}{place} is missing or empty")
    return {key: float(value) if types[key] is float else value for key, value in table.items()}


def _has_type(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_has_type(value, option) for option in get_args(kind))
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_has_type(item, *get_args(kind)) for item in value)
    if type(value) is int and value.bit_length() > 64:  # TOML forbids it, and a float overflows
        return False
    return type(value) is kind or (kind is float and type(value) is int)


def _in_words(kind: Any, plural: bool = False) -> str:
    if isinstance(kind, UnionType):
        return " or ".join(_in_words(option, plural) for option in get_args(kind))
    if get_origin(kind) is list:
        return f"a list of {_in_words(get_args(kind)[0], plural=True)}"
    return _WORDS[kind][plural]
