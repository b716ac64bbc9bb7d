"""Finds redrive's public names and spells their signatures, for the API reference and for tests/packaging."""

import importlib
import inspect
import re
import types
import typing
from collections.abc import Iterator
from typing import Any

import msgspec

MODULES = [
    "",
    ".codecs",
    ".control",
    ".deadletters",
    ".guard",
    ".outbox",
    ".postgres",
    ".rabbitmq",
    ".testing",
    ".testing.conformance",
]
# Left out of `__all__`, so that `import *` needs no extra.
ON_DEMAND = {"redrive.codecs": ["Avro", "JsonSchema", "Protobuf", "SchemaRegistry"]}
PROTOCOLS = {"__call__", "__enter__", "__aenter__", "__iter__", "__getitem__", "__contains__", "__len__"}


class Spelt(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def spell(kind: Any) -> str:
    """Returns a type as text that is the same on every Python. It leaves out modules, which are free to change."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(sorted(map(spell, arguments), key=lambda text: (text == "None", text)))
    if origin is typing.Unpack:
        return f"{{{', '.join(f'{key}: {spell(value)}' for key, value in arguments[0].__annotations__.items())}}}"
    if origin is typing.Annotated:
        return spell(arguments[0])
    if origin is typing.Literal:
        return f"Literal{sorted(arguments)}"
    if origin or isinstance(kind, list):
        return f"{spell(origin) if origin else ''}[{', '.join(map(spell, arguments or kind))}]"
    name = getattr(kind, "__forward_arg__", None) or getattr(kind, "__name__", None) or str(kind)
    return {"NoneType": "None", "Ellipsis": "..."}.get(name, name)


def signature(function: Any) -> str:
    """Returns the parameters and the result of a function as text."""

    def spelt(kind: Any) -> Any:
        return kind if kind is inspect.Signature.empty else Spelt(spell(kind))

    found = inspect.signature(function)
    parameters = [each.replace(annotation=spelt(each.annotation)) for each in found.parameters.values()]
    text = str(found.replace(parameters=parameters, return_annotation=spelt(found.return_annotation)))
    return re.sub(r"<[^<>]*(<lambda>)? at 0x\w+>", "...", text)


def modules() -> Iterator[tuple[types.ModuleType, list[str]]]:
    """Yields each public module, with its public names in order."""
    for module in (importlib.import_module(f"redrive{suffix}") for suffix in MODULES):
        yield module, sorted([*module.__all__, *ON_DEMAND.get(module.__name__, [])])


def constructor(kind: type) -> Any:
    """Returns what has the signature of a call of this class, or `None` if redrive gives it none."""
    if issubclass(kind, msgspec.Struct):
        return kind
    if not getattr(kind, "_is_protocol", False) and any("__init__" in vars(base) for base in _ours(kind)):
        return inspect.getattr_static(kind, "__init__")
    return None


def members(kind: type) -> Iterator[tuple[str, Any]]:
    """Yields the public methods and properties that redrive gives a class, by name."""
    found = {key: value for base in reversed(_ours(kind)) for key, value in vars(base).items()}
    for key, value in sorted(found.items()):
        is_public = not key.startswith("_") or key in PROTOCOLS
        if is_public and isinstance(value, property | types.FunctionType | classmethod | staticmethod):
            yield key, getattr(kind, key)


def _ours(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base.__module__.startswith("redrive")]
