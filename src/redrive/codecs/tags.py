"""Names the tags that a tagged union allows, for the error about a body that has none of them."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import inspect

_STEP = re.compile(r"\.([^.\[]+)|\[(?:\d+|\.\.\.)\]")
_TAG_FAULT = re.compile(r"Invalid value|Object missing required field `(.*?)`|Expected `(?:str|int)`")


def describe_msgspec_tags(text: str, kind: Any) -> str | None:
    """Describes msgspec's error `text` if it is about a tag in the annotation `kind`."""
    if not (fault := _TAG_FAULT.match(text)):
        return None
    location = re.search(r" - at `\$([^`]*)`$", text)
    steps = [step[1] for step in _STEP.finditer(location[1] if location else "")]
    if fault[1]:
        steps.append(fault[1])
    if not steps:
        return None
    nodes = list(_members(inspect.type_info(kind)))
    for step in steps[:-1]:
        # The same type can be reached in many ways, and is kept once so that the list does not grow at each step.
        nodes = list(
            {id(it): it for node in nodes for child in _children(node, step) for it in _members(child)}.values()
        )
    structs = [node for node in nodes if isinstance(node, inspect.StructType) and node.tag_field]
    structs = [node for node in structs if steps[-1] == (None if node.array_like else node.tag_field)]
    if not structs or (steps[-1] is None and not text.endswith("[0]`")):
        return None
    said = describe_tags(f"`{structs[0].tag_field}`", _listed(node.tag for node in structs), is_missing=bool(fault[1]))
    return said + (location[0] if location else "")


def describe_pydantic_tags(fault: Any, schema: Any) -> str | None:
    """Describes one of pydantic's errors if it is about a tag in the core schema `schema`."""
    if fault["type"] not in ("union_tag_invalid", "union_tag_not_found"):
        return None
    field = fault["ctx"]["discriminator"]
    # The error for a missing tag lists none, so they are taken from the union that has this discriminator.
    candidates = {_listed(union["choices"]) for union in _tagged_unions(schema) if _has_discriminator(union, field)}
    tags = fault["ctx"].get("expected_tags") or " or of ".join(sorted(candidates))
    return describe_tags(field.replace("'", "`"), tags, is_missing=fault["type"] == "union_tag_not_found")


def describe_tags(field: str, tags: str, *, is_missing: bool) -> str:
    """Says that a tag is missing or unknown, and what it may be."""
    return f"The tag {field} is {'missing' if is_missing else 'unknown'}, and must be one of {tags}"


def _listed(tags: Iterable[Any]) -> str:
    return ", ".join(dict.fromkeys(map(repr, tags)))


def _members(node: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(node, inspect.Metadata):
        yield from _members(node.type)
    elif isinstance(node, inspect.UnionType):
        for member in node.types:
            yield from _members(member)
    else:
        yield node


def _children(node: Any, name: str | None) -> list[inspect.Type]:
    """Returns the types of the field `name` or, if that is `None`, of the items."""
    fields = [field.type for field in getattr(node, "fields", ()) if name in (None, field.encode_name)]
    items = [getattr(node, part) for part in ("item_type", "value_type") if hasattr(node, part)]
    return [*fields, *items, *getattr(node, "item_types", ())]


def _tagged_unions(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict) and schema.get("type") == "tagged-union":
        yield schema
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _tagged_unions(part)


def _has_discriminator(union: dict[str, Any], described: str) -> bool:
    """Whether pydantic describes the union's discriminator so: as `'name'`, `'name' | 'alias'` or `function()`."""
    found = union["discriminator"]
    if callable(found):
        return described == f"{getattr(found, '__name__', '')}()"
    return described.split(" | ")[0] in repr(found)
