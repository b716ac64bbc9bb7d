"""Writes the API reference, a page for each public module, from the signatures and docstrings of its names."""

import inspect
import pprint
import re
import typing
from collections.abc import Iterator
from typing import Any

from tools.public_names import constructor, members, modules, spell

_WIDTH = 80
_DURATIONS = "A `float | timedelta` is a duration, in which a number means seconds."
# Only redrive's own parts call these, and a reader has no use for them.
_MACHINERY = {
    "Bulkhead": {"overlay", "release", "retry_after", "take", "wait", "wait_sync"},
    "Cause": {"add", "add_parked"},
    "Fault": {"strike"},
    "Guard": {"overlay"},
    "Member": {"busy_threads", "silence"},
    "Policy": {"decide", "later_delays"},
    "Rule": {"applies_to", "rung"},
}
_COMMENTED_FIELD = re.compile(r"((?:^    # .*\n)+)    (\w+): ", re.MULTILINE)


def pages() -> Iterator[tuple[str, str]]:
    """Yields each module's name and its page."""
    # A name or a method that appears twice is described once. This holds a link to that place.
    described: dict[int, str] = {}
    for module, names in modules():
        file = f"{module.__name__}.md"
        entries = [part for name in names for part in _entry("##", name, getattr(module, name), file, described)]
        note = _DURATIONS if any("float | timedelta" in part for part in entries) else ""
        index = ", ".join(_link(name, "") for name in names)
        parts = [f"# `{module.__name__}`", _docstring(module), note, index, *entries]
        yield module.__name__, "\n\n".join(filter(None, parts)) + "\n"


def _link(name: str, file: str) -> str:
    return f"[`{name}`]({file}#{name.lower().replace('.', '')})"


def _entry(level: str, name: str, value: Any, file: str, described: dict[int, str]) -> Iterator[str]:
    yield f"{level} `{name}`"
    if id(value) in described:
        yield f"This is the same as {described[id(value)]}."
        return
    # A class method is a new object at each look-up, so its id may be used again.
    if not inspect.ismethod(value):
        described[id(value)] = _link(name, file)
    # A block that is marked `python` would be run as an example.
    yield f"```py\n{_declaration(name.rpartition('.')[2], value)}\n```"
    if isinstance(value, type | property) or inspect.isroutine(value):
        yield _docstring(value)
    if isinstance(value, type):
        if issubclass(value, BaseException):
            yield f"It is a subclass of {' and '.join(f'`{base.__name__}`' for base in value.__bases__)}."
        for key, member in members(value):
            if not key.startswith("_") and key not in _MACHINERY.get(name, ()):
                yield from _entry("###", f"{name}.{key}", member, file, described)


def _docstring(value: Any) -> str:
    return inspect.getdoc(value) or ""


def _declaration(name: str, value: Any) -> str:
    if isinstance(value, property):
        return f"{name}: {spell(inspect.get_annotations(typing.cast(Any, value.fget))['return'])}"
    if isinstance(value, type):
        made_by = value if issubclass(value, tuple) else constructor(value)
        return _call(f"class {name}", made_by, "", _comments(value)) if made_by else f"class {name}"
    if inspect.isroutine(value):
        result = inspect.signature(value).return_annotation
        keyword = "async def" if inspect.iscoroutinefunction(value) else "def"
        return _call(f"{keyword} {name}", value, f" -> {spell(result)}", {})
    return f"{name} = {spell(value) if typing.get_origin(value) else pprint.pformat(value, compact=True)}"


def _call(start: str, function: Any, end: str, comments: dict[str, str]) -> str:
    """A signature on one line if it fits, and otherwise with a line for each parameter."""
    parameters = []
    starred = False
    for each in inspect.signature(function).parameters.values():
        if each.name == "self":
            continue
        is_unpacked = typing.get_origin(each.annotation) is typing.Unpack
        if not starred and (each.kind is each.KEYWORD_ONLY or is_unpacked):
            parameters.append(("", "*"))
        starred = starred or each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        if is_unpacked:
            (options,) = typing.get_args(each.annotation)
            comments = comments | _comments(options)
            parameters += [(key, f"{key}: {spell(kind)} = ...") for key, kind in options.__annotations__.items()]
        else:
            parameters.append((each.name, _parameter(each)))
    line = f"{start}({', '.join(text for _, text in parameters)}){end}"
    if len(line) <= _WIDTH and not any(key in comments for key, _ in parameters):
        return line
    body = "".join(f"{comments.get(key, '')}    {text},\n" for key, text in parameters)
    return f"{start}(\n{body}){end}"


def _parameter(parameter: inspect.Parameter) -> str:
    stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}.get(parameter.kind.name, "")
    text = f"{stars}{parameter.name}: {spell(parameter.annotation)}"
    if parameter.default is parameter.empty:
        return text
    return f"{text} = {'...' if '<' in repr(parameter.default) else repr(parameter.default)}"


def _comments(kind: type) -> dict[str, str]:
    """The comment that stands above each field in a class's source."""
    return {name: comment for comment, name in _COMMENTED_FIELD.findall(inspect.getsource(kind))}
