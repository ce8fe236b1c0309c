"""Frozen dataclasses from JSON or TOML values, with each value checked against its annotation."""

import dataclasses
import difflib
import math
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")
_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", tuple: "a list"}


def build(kind: type[T], value: Any, where: str = "") -> T:
    """`value` as a `kind`, with lists as tuples. A ValueError names the entry that does not fit."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is types.UnionType:  # Only `X | None` occurs.
        return typing.cast(T, value if value is None else build(arguments[0], value, where))
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value)
    if origin is tuple and isinstance(value, list | tuple):
        return typing.cast(T, tuple(build(arguments[0], item, where) for item in value))
    if origin is dict and isinstance(value, dict):
        return typing.cast(T, dict(value))
    if kind is float and type(value) in (int, float) and abs(value) < math.inf:
        return typing.cast(T, float(value))
    if kind in (int, str, bool) and type(value) is kind:
        return value
    raise ValueError(f"{where or 'it'} is {value!r:.60}, and must be {_WORDS.get(origin, 'a table')}")


def _record(kind: Any, values: dict[str, Any]) -> Any:
    hints = typing.get_type_hints(kind)
    for name in values.keys() - hints.keys():
        close = difflib.get_close_matches(name, hints, 1)
        raise ValueError(f"{name} is not a known entry" + (f" (did you mean {close[0]}?)" if close else ""))
    try:
        return kind(**{name: build(hints[name], value, name) for name, value in values.items()})
    except TypeError as error:
        raise ValueError(str(error).partition("() ")[2]) from error
