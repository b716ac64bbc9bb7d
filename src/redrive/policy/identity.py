"""Gives each rule an identity that stays the same when other rules are added, removed or moved."""

import zlib
from collections import Counter
from collections.abc import Iterable
from functools import partial

from redrive.policy.matchers import Matcher, Status, When
from redrive.policy.rule import Rule


def rule_ids(rules: Iterable[Rule]) -> tuple[int, ...]:
    """A rule is known by what it matches, so changing its steps keeps its counts. Twins are numbered in order."""
    seen: Counter[str] = Counter()
    ids = []
    for rule in rules:
        matched = ",".join(sorted(map(_spell_matcher, rule.matchers)))
        seen[matched] += 1
        ids.append(zlib.crc32(f"{matched}#{seen[matched]}".encode(errors="replace")))
    return tuple(ids)


def _spell_matcher(matcher: Matcher) -> str:
    if isinstance(matcher, Status):
        return repr(sorted(matcher.codes))
    return _spell_predicate(matcher.predicate) if isinstance(matcher, When) else _spell(matcher)


def _spell_predicate(predicate: object) -> str:
    """Every lambda has the same name, so a predicate is also known by the names and values that it uses."""
    if isinstance(predicate, partial):
        return _spell_predicate(predicate.func) + _spell((*predicate.args, *predicate.keywords.values()))
    if (code := getattr(predicate, "__code__", None)) is None:
        return _spell(type(predicate))
    cells = getattr(predicate, "__closure__", None) or ()
    bound = (*(getattr(predicate, "__defaults__", None) or ()), *map(_contents, cells))
    return _spell((code.co_name, code.co_names, code.co_consts, bound))


def _contents(cell: object) -> object:
    try:
        return cell.cell_contents  # type: ignore[attr-defined]
    except ValueError:  # The variable has no value yet.
        return None


def _spell(value: object) -> str:
    """Leaves out whatever could be spelt differently in another process."""
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, tuple | frozenset):
        parts = [part for part in map(_spell, value) if part]
        return f"({','.join(parts if isinstance(value, tuple) else sorted(parts))})"
    return repr(value) if isinstance(value, str | bytes | int | float) else ""
