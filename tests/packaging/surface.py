"""Prints the public names and their signatures: `python -m tests.packaging.surface > tests/packaging/surface.txt`."""

import importlib
import inspect
import re
import types
import typing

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
    __repr__ = str.__str__


def spell(kind):
    """The same on every Python, and without the modules that types come from, since those are free to change."""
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


def signature(function):
    def spelt(kind):
        return kind if kind is inspect.Signature.empty else Spelt(spell(kind))

    found = inspect.signature(function)
    parameters = [each.replace(annotation=spelt(each.annotation)) for each in found.parameters.values()]
    text = str(found.replace(parameters=parameters, return_annotation=spelt(found.return_annotation)))
    return re.sub(r"<[^<>]*(<lambda>)? at 0x\w+>", "...", text)


def function_line(name, function):
    return f"{'async ' if inspect.iscoroutinefunction(function) else ''}def {name}{signature(function)}"


def class_lines(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("redrive")]
    bases = f"({', '.join(base.__name__ for base in kind.__bases__)})" if issubclass(kind, BaseException) else ""
    yield f"class {name}{bases}"
    if issubclass(kind, msgspec.Struct):
        yield f"    {signature(kind)}"
    elif not getattr(kind, "_is_protocol", False) and any("__init__" in vars(base) for base in ours):
        yield f"    {function_line('__init__', kind.__init__)}"
    members = {key: value for base in reversed(ours) for key, value in vars(base).items()}
    for key, value in sorted(members.items()):
        if key.startswith("_") and key not in PROTOCOLS:
            continue
        if isinstance(value, property):
            yield f"    property {key}{signature(value.fget).removeprefix('(self)')}"
        elif inspect.isfunction(value) or isinstance(value, classmethod | staticmethod):
            yield f"    {function_line(key, getattr(kind, key))}"


def lines():
    seen = {}
    for module in (importlib.import_module(f"redrive{suffix}") for suffix in MODULES):
        yield f"== {module.__name__}"
        for name in sorted([*module.__all__, *ON_DEMAND.get(module.__name__, [])]):
            value = getattr(module, name)
            if (first := seen.setdefault(id(value), module)) is not module:
                yield f"{name} = {first.__name__}.{name}"
            elif inspect.isclass(value):
                yield from class_lines(name, value)
            else:
                yield function_line(name, value) if inspect.isfunction(value) else name


if __name__ == "__main__":
    print(*lines(), sep="\n")
