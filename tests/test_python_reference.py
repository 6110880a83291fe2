"""docs/python.md against the code."""

import inspect
import re
from pathlib import Path

import orbitalc

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")


def spelled(name, function):
    given = inspect.signature(function).parameters.values()
    bare = [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def public_rows():
    """The start of the table row that each public name should have."""
    for name in orbitalc.__all__:
        value = getattr(orbitalc, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            yield f"`{name}` | {', '.join(f'`{base.__name__}`' for base in value.__bases__)}"
            continue
        yield f"`{spelled(name, value)}`"
        for member in vars(value) if inspect.isclass(value) else ():
            method = getattr(value, member)
            is_own = inspect.isroutine(method) and inspect.getmodule(method) is inspect.getmodule(
                value
            )
            if not member.startswith("_") and is_own:
                yield f"`{spelled(f'{name}.{member}', method)}`"


def test_the_reference_has_every_public_name_with_its_signature():
    rows = re.findall(r"^\| (`[\w.]+\(.*?\)`|`\w+Error` \| .*?) \|", PAGE, re.MULTILINE)
    assert set(rows) == set(public_rows())
