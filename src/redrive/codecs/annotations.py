"""Resolves a type annotation to what it names, so that it can be inspected."""

import sys
import types
import typing
from typing import Any

_UNIONS = (typing.Union, types.UnionType)


def resolve(kind: Any, namespace: dict[str, Any] | None = None) -> Any:
    """The annotation with its strings evaluated in `namespace` and its `type` aliases expanded, at any depth."""
    return _expand_aliases(_evaluate(kind, namespace or {}), ())


def alternatives(kind: Any) -> list[Any]:
    """The types that a resolved annotation allows, without `Annotated` and `NewType`. `X | None` gives two."""
    origin = typing.get_origin(kind)
    if origin is typing.Annotated:
        return alternatives(kind.__origin__)
    if origin in _UNIONS:
        return [found for member in kind.__args__ for found in alternatives(member)]
    if hasattr(kind, "__supertype__"):
        return alternatives(kind.__supertype__)
    return [kind]


def sole_type(kind: Any) -> Any:
    """The one type that a resolved annotation allows besides `None`. If it allows several, the result is `None`."""
    found = [one for one in alternatives(kind) if one is not types.NoneType]
    return found[0] if len(found) == 1 else None


def allows_none(kind: Any) -> bool:
    """Whether a resolved annotation accepts `None`."""
    return any(one is Any or one is types.NoneType for one in alternatives(kind))


def _evaluate(kind: Any, namespace: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"kind": kind})
    # With locals of its own, `typing` does not reuse what the same string meant in another module.
    return typing.get_type_hints(holder, namespace, {}, include_extras=True)["kind"]


def _expand_aliases(kind: Any, enclosing: tuple[Any, ...]) -> Any:
    """Expands `type` aliases. One that is among `enclosing` refers to itself, and is left for the decoding library."""
    origin = typing.get_origin(kind)
    # The class is known by its name, since `typing` and `typing_extensions` each have one.
    if type(alias := origin or kind).__name__ == "TypeAliasType":
        return kind if alias in enclosing else _expand_aliases(_value_of(alias, kind), (*enclosing, alias))
    if hasattr(kind, "__supertype__") and kind not in enclosing:
        # A `NewType` stays, for a codec that knows it, unless it would hide an alias.
        named = _expand_aliases(_evaluate(kind.__supertype__, _namespace_of(kind)), (*enclosing, kind))
        return kind if named == kind.__supertype__ else named
    arguments = getattr(kind, "__args__", ()) if origin else ()
    expanded = tuple(_expand_aliases(argument, enclosing) for argument in arguments)
    if expanded == arguments:
        return kind
    if origin in _UNIONS:
        return typing.Union[expanded]  # noqa: UP007
    return origin[expanded] if isinstance(kind, types.GenericAlias) else kind.copy_with(expanded)


def _value_of(alias: Any, written: Any) -> Any:
    """What an alias names, with the type arguments that it was `written` with."""
    value = _evaluate(alias.__value__, _namespace_of(alias))
    given = dict(zip(alias.__type_params__, typing.get_args(written), strict=False))
    if isinstance(value, typing.TypeVar):
        return given.get(value, Any)
    parameters = getattr(value, "__parameters__", ())
    return value[tuple(given.get(name, Any) for name in parameters)] if given and parameters else value


def _namespace_of(definition: Any) -> dict[str, Any]:
    return getattr(sys.modules.get(definition.__module__), "__dict__", {})
