"""Gives each rule an identity that stays the same when other rules are added, removed or moved."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from enum import Enum
from functools import partial
from types import CodeType

from redrive.policy.matchers import Matcher, Status, When
from redrive.policy.rule import Rule


def rule_ids(rules: Iterable[Rule]) -> tuple[int, ...]:
    """Returns a stable id for each rule.

    The id depends only on what the rule matches, so changing its steps keeps its counts. Rules that match the same
    errors are numbered in order.
    """
    seen: Counter[str] = Counter()
    ids = []
    for rule in rules:
        matched = ",".join(sorted(map(_matcher_fingerprint, rule.matchers)))
        seen[matched] += 1
        ids.append(zlib.crc32(f"{matched}#{seen[matched]}".encode(errors="replace")))
    return tuple(ids)


def _matcher_fingerprint(matcher: Matcher) -> str:
    if isinstance(matcher, Status):
        return repr(sorted(matcher.codes))
    return _predicate_fingerprint(matcher.predicate) if isinstance(matcher, When) else _fingerprint(matcher)


def _predicate_fingerprint(predicate: object) -> str:
    """Describes a predicate by its code and the values bound to it, since every lambda has the same name."""
    if isinstance(predicate, partial):
        return _predicate_fingerprint(predicate.func) + _fingerprint((*predicate.args, *predicate.keywords.values()))
    if (code := getattr(predicate, "__code__", None)) is None:
        return _fingerprint(type(predicate))
    cells = getattr(predicate, "__closure__", None) or ()
    bound = (*(getattr(predicate, "__defaults__", None) or ()), *map(_contents, cells))
    return _fingerprint((code, bound))


def _contents(cell: object) -> object:
    try:
        return cell.cell_contents  # type: ignore[attr-defined]
    except ValueError:  # The variable has no value yet.
        return None


def _fingerprint(value: object) -> str:
    """Describes a value, leaving out whatever could differ in another process."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, CodeType):
        # The bytecode tells `<` from `>=`. It changes with Python's version, which only starts the count again.
        return _fingerprint((value.co_name, value.co_code, value.co_names, value.co_consts))
    if isinstance(value, Enum):
        return _fingerprint((type(value), value.name))
    if isinstance(value, re.Pattern):
        return _fingerprint(value.pattern)
    if isinstance(value, tuple | list | set | frozenset):
        parts = [part for part in map(_fingerprint, value) if part]
        return f"({','.join(sorted(parts) if isinstance(value, set | frozenset) else parts)})"
    return repr(value) if isinstance(value, str | bytes | int | float | range) else ""
