"""Which errors a rule applies to."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from redrive.errors import BadMessage, ConfigError, Rejected, Skip, TimedOut, Unavailable
from redrive.policy.clients import http_status, is_timeout, is_unavailable

# An error and then each of its causes, outermost first.
Chain = tuple[BaseException, ...]


@dataclass(frozen=True, slots=True, init=False)
class Status:
    """Matches an HTTP client's error by its status: `Status(400, 409)`, `Status(range(500, 600))`."""

    codes: frozenset[int]

    def __init__(self, *codes: int | range) -> None:
        flat = [code for item in codes for code in (item if isinstance(item, range) else [item])]
        if not flat or not all(isinstance(code, int) and 100 <= code <= 599 for code in flat):
            raise ConfigError(f"Status takes HTTP codes from 100 to 599, as in Status(400, 409); got {codes!r}.")
        object.__setattr__(self, "codes", frozenset(map(int, flat)))


@dataclass(frozen=True, slots=True)
class When:
    """Matches an error for which `predicate` is true. It is asked about each cause too, and raising means "no"."""

    predicate: Callable[[Any], object]

    def __post_init__(self) -> None:
        if isinstance(self.predicate, type) and issubclass(self.predicate, BaseException):
            raise ConfigError(f"When({self.predicate.__name__}) would match every error. Give the type without When.")
        if not callable(self.predicate) or inspect.iscoroutinefunction(self.predicate):
            raise ConfigError(f"When takes a plain function of the error; got {self.predicate!r}.")


Matcher = type[BaseException] | Status | When
Match: TypeAlias = "Matcher | tuple[Match, ...]"


def flatten(match: Match) -> tuple[Matcher, ...]:
    """Checks a matcher or nested tuples of them, and returns them as one flat tuple."""
    if isinstance(match, tuple) and match:
        return tuple(matcher for item in match for matcher in flatten(item))
    if isinstance(match, Status | When) or (isinstance(match, type) and issubclass(match, BaseException)):
        return (match,)
    raise ConfigError(f"Cannot match errors with {match!r}: give an exception type, Status(...), When(...) or a tuple.")


def matches(matcher: Matcher, error: BaseException) -> bool:
    """Whether the matcher matches this error. Only `Unavailable` also looks at its causes."""
    try:
        if isinstance(matcher, Status):
            return http_status(error) in matcher.codes
        if isinstance(matcher, When):
            return bool(matcher.predicate(error))
        if matcher is Unavailable:
            return _is_due_to_outage(error)
        return is_timeout(error) if matcher is TimedOut else isinstance(error, matcher)
    except Exception:
        # A predicate such as `lambda error: error.code == 7` meets errors that have no `code`.
        return False


def _is_due_to_outage(error: BaseException) -> bool:
    """Whether an outage lies behind the error, or behind every leaf of an exception group.

    Decoding asks about a codec's error as a whole, and SQLAlchemy, Django and many SDKs report an outage as a cause.
    """
    if error.__cause__ is None and not isinstance(error, BaseExceptionGroup):
        return is_unavailable(error)
    return all(map(_has_outage, chains(error)))


def _has_outage(chain: Chain) -> bool:
    for link in chain:
        if is_unavailable(link):
            return True
        if isinstance(link, BadMessage | Rejected | Skip):
            # These say what should happen to the message, whatever caused them.
            return False
    return False


def spares_message(error: BaseException) -> bool:
    """Whether a codec's error says nothing about the body: an outage, a refused login or a guard's refusal."""
    return all(_has_outage(chain) or any(map(_is_refusal, chain)) for chain in chains(error))


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, Rejected) or matches(Status(401), error)


def chains(error: BaseException, outer: Chain = ()) -> Iterator[Chain]:
    """Yields an error's chains of causes: one for a plain error, and one for each leaf of an exception group."""
    link: BaseException | None = error
    while link is not None and not any(link is seen for seen in outer):
        outer += (link,)
        if isinstance(link, BaseExceptionGroup):
            for member in link.exceptions:
                yield from chains(member, outer)
            return
        link = link.__cause__
    yield outer


def describe(matcher: Matcher) -> str:
    """Names a matcher as the user would have written it."""
    if isinstance(matcher, Status):
        codes = sorted(matcher.codes)
        unbroken = len(codes) > 3 and codes[-1] - codes[0] == len(codes) - 1
        return f"Status({codes[0]}-{codes[-1]})" if unbroken else f"Status({', '.join(map(str, codes))})"
    if isinstance(matcher, When):
        return f"When({getattr(matcher.predicate, '__name__', '...')})"
    return matcher.__name__
