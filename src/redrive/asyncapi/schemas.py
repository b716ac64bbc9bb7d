"""Turns self-contained JSON Schemas into the shared schemas of an AsyncAPI document, whose dialect is draft 7."""

import re
from collections.abc import Callable, Container
from typing import Any
from urllib.parse import unquote

_DEFINITIONS = ("$defs", "definitions")
# The keywords whose value is a schema or a list of them, and those whose value maps names to schemas.
_NESTING = {"items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"}
_NESTING |= {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_NESTING_BY_NAME = {"properties", "patternProperties", "dependencies", *_DEFINITIONS}


def free_key(name: str, taken: Container[str]) -> str:
    """Returns the name as a key that AsyncAPI allows, and that is not taken."""
    key = base = re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("_") or "unnamed"
    number = 1
    while key in taken:
        key = f"{base}_{(number := number + 1)}"
    return key


class SharedSchemas:
    """The schemas under `components`. Messages share a class's schema, and two classes of one name are kept apart."""

    def __init__(self) -> None:
        self.by_key: dict[str, Any] = {}

    def add(self, schema: Any, name: str) -> Any:
        """Takes in a schema's definitions, and returns what is left to put in the message that has this name."""
        if not isinstance(schema, dict):
            return schema
        # Each part is found by the steps of a JSON pointer. An `$id` would change what the new references lead to.
        parts: dict[tuple[str, ...], Any] = {
            (section, title): part for section in _DEFINITIONS for title, part in schema.get(section, {}).items()
        }
        parts[()] = {word: value for word, value in schema.items() if word not in (*_DEFINITIONS, "$id", "$schema")}
        keys, moved = self._place(parts, name, taken=())
        if any(self.by_key.get(key, part) != part for key, part in moved.items()):
            keys, moved = self._place(parts, name, taken=self.by_key)
        is_only_a_reference = list(parts[()]) == ["$ref"]
        root = moved.pop(keys[()]) if is_only_a_reference else {"$ref": f"#/components/schemas/{keys[()]}"}
        self.by_key |= moved
        return root

    def _place(
        self, parts: dict[tuple[str, ...], Any], name: str, taken: Container[str]
    ) -> tuple[dict[tuple[str, ...], str], dict[str, Any]]:
        """Returns a key for each part, and the parts by those keys with their references rewritten."""
        keys: dict[tuple[str, ...], str] = {}
        for place, part in parts.items():
            title = place[-1] if place else str(part.get("title", name))
            keys[place] = free_key(title, {*keys.values(), *(key for key in self.by_key if key in taken)})

        def relocate(reference: str) -> str:
            if reference != "#" and not reference.startswith("#/"):
                return reference
            steps = reference.split("/")[1:]
            place = tuple(unquote(step).replace("~1", "/").replace("~0", "~") for step in steps[:2])
            key, rest = (keys[place], steps[2:]) if place in keys else (keys[()], steps)
            return "/".join(["#/components/schemas", key, *rest])

        return keys, {keys[place]: _as_draft_7(part, relocate) for place, part in parts.items()}


def _as_draft_7(schema: Any, relocate: Callable[[str], str]) -> Any:
    if isinstance(schema, list):
        return [_as_draft_7(each, relocate) for each in schema]
    if not isinstance(schema, dict):
        return schema
    converted = dict(schema)
    for word in _NESTING & schema.keys():
        converted[word] = _as_draft_7(schema[word], relocate)
    for word in _NESTING_BY_NAME & schema.keys():
        converted[word] = {name: _as_draft_7(each, relocate) for name, each in schema[word].items()}
    if "$ref" in schema:
        converted["$ref"] = relocate(schema["$ref"])
    if "prefixItems" in schema:
        converted["additionalItems"] = converted.get("items", True)
        converted["items"] = converted.pop("prefixItems")
    if isinstance(schema.get("discriminator"), dict):
        # That is OpenAPI's form. Each member of the union states its own tag, so nothing is lost.
        del converted["discriminator"]
    return converted
