"""Finds settings that conflict, and rules that can never apply."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from redrive.consumer import Consumer
from redrive.errors import BadMessage, TimedOut, Unavailable
from redrive.guard import GuardSnapshot
from redrive.policy.matchers import Matcher, Status, When, describe
from redrive.policy.rule import Rule
from redrive.policy.schedule import schedule
from redrive.policy.steps import Ignore, Pause, RetryLater, Stop
from redrive.policy.table import DEFAULT_RULES, Policy
from redrive.values import spell_duration, spell_tries


@dataclass(frozen=True, slots=True)
class Retention:
    """How long the broker keeps a message that is not settled."""

    seconds: float
    # Completes "longer than".
    wording: str


class _HttpError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


def fallback_rules(own: Sequence[Rule]) -> list[Rule]:
    """Returns the default rules that some error can still reach."""
    return [rule for rule in DEFAULT_RULES if not all(_catcher(matcher, own) for matcher in rule.matchers)]


def catches_bad_messages(own: Sequence[Rule]) -> bool:
    """Returns whether the consumer's own rules take a message that does not decode."""
    return _catcher(BadMessage, own) is not None


def scoped_policies(consumer: Consumer) -> list[tuple[str, Policy]]:
    """Returns each policy once, with the types that it judges. That is empty where it is the consumer's only one."""
    types: dict[Policy, list[str]] = {}
    for key, chosen in consumer.dispatch.by_type.items() if consumer.dispatch else ():
        if chosen.policy.rules != consumer.policy.rules:
            types.setdefault(chosen.policy, []).append(repr(key))
    own = [(f"Type{'s' * (len(keys) > 1)} {', '.join(keys)}", policy) for policy, keys in types.items()]
    return [*own, ("Other messages" if own else "", consumer.policy)]


def outage_rule(policy: Policy) -> Rule:
    """Returns the rule that a refused connection meets."""
    rules = (*policy.rules, *DEFAULT_RULES)
    return rules[(_catcher(ConnectionRefusedError, rules) or len(rules)) - 1]


def conflicts(consumer: Consumer, retention: Retention | None, guards: Sequence[GuardSnapshot]) -> Iterator[str]:
    """Yields a warning for each of the consumer's settings that conflicts with another."""
    for scope, policy in scoped_policies(consumer):
        for text in _policy_conflicts(policy, consumer, retention):
            yield f"{scope}: {text}" if scope else text
    yield from _timeout_conflicts(consumer.subscription.timeout, guards)


def _policy_conflicts(policy: Policy, consumer: Consumer, retention: Retention | None) -> Iterator[str]:
    rules = policy.rules
    for place, rule in enumerate(rules):
        shadowed = {describe(matcher): _catcher(matcher, rules[:place]) for matcher in rule.matchers}
        label = f"Rule {place + 1} ({rule.name})"
        if all(shadowed.values()):
            first = min(filter(None, shadowed.values()))
            yield f"{label} is shadowed and never applies: rule {first} matches first. Move it above that."
            continue
        for name, catcher in shadowed.items():
            if catcher:
                yield f"{label} never sees {name}, which rule {catcher} matches first."
        for fault in _ladder_conflicts(rule, policy, consumer, retention):
            yield f"{label} {fault}"


def _ladder_conflicts(rule: Rule, policy: Policy, consumer: Consumer, retention: Retention | None) -> Iterator[str]:
    plan = schedule(rule)
    reached = [stage.step for stage in plan.stages]
    if plan.ending is None:
        endless = plan.stages[-1].step
        if rule.steps[-1] is not endless:
            yield "never reaches the steps after Retry(None), which never gives up. Give it a number, or remove them."
        if endless.backoff.max is None and endless.backoff.factor > 1 and endless.backoff.initial:
            yield "retries for ever with waits that grow without limit. Give its Backoff a max."
    if consumer.order is not None and any(isinstance(step, RetryLater) for step in reached):
        yield (
            "uses RetryLater, which gives up this consumer's order: later messages overtake the one that waits. "
            "Use Retry to keep the order, or set order=None."
        )
    if retention and plan.total > retention.seconds:
        waits = "for ever" if plan.ending is None else spell_duration(plan.total)
        yield f"can wait {waits}, longer than {retention.wording}: the broker may delete messages meanwhile."
    gives_up = plan.ending is not None and not any(isinstance(step, Pause | Stop) for step in rule.steps)
    if gives_up and rule is outage_rule(policy):
        yield (
            f"takes connection errors but has no Pause(), so in an outage it gives up on healthy messages after "
            f"{spell_tries(plan.tries or 1)}. Put Rule(Unavailable, Pause(), Retry(20)) before it."
        )
    if isinstance(plan.ending, Ignore) and not {Exception, BaseException}.isdisjoint(rule.matchers):
        yield "ends in Ignore(), so any bug in the handler loses messages for good. Use DeadLetter() to keep them."


def longest_call(guard: GuardSnapshot) -> float:
    """Returns the seconds that one guarded call can take. With no time-out, only its waits are known."""
    return guard.longest_wait if guard.settings.timeout is None else guard.longest_call


def _timeout_conflicts(timeout: float | None, guards: Sequence[GuardSnapshot]) -> Iterator[str]:
    for guard in guards:
        if timeout is not None and (longest := longest_call(guard)) > timeout:
            lasts = "for ever" if longest == math.inf else spell_duration(longest)
            yield (
                f"A call through guard {guard.name!r} can take {lasts}, but the handler's timeout is "
                f"{spell_duration(timeout)}. If the handler makes one, shorten the guard's times or raise the timeout."
            )


def _catcher(matcher: Matcher, earlier: Sequence[Rule]) -> int | None:
    """The number of the rule by which `earlier` have taken all that `matcher` matches, if they do."""
    # A predicate is the user's own code, and would say nothing useful of a made-up error.
    tests = [tuple(found for found in rule.matchers if not isinstance(found, When)) for rule in earlier]
    numbers = []
    for error in _samples(matcher):
        takers = (place for place, test in enumerate(tests) if test and Rule(test, Ignore()).applies_to((error,)))
        if (place := next(takers, None)) is None:
            return None
        numbers.append(place + 1)
    return max(numbers)


def _samples(matcher: Matcher) -> list[BaseException]:
    """Errors that stand for all that the matcher covers."""
    if isinstance(matcher, Status):
        return [_HttpError(code) for code in matcher.codes]
    if matcher is Unavailable:
        return [Unavailable(), ConnectionError(), _HttpError(503)]
    if matcher is TimedOut:
        return [TimedOut(), TimeoutError()]
    if isinstance(matcher, When):
        return [Exception()]
    try:
        return [matcher.__new__(matcher)]
    except Exception:
        return [Exception()]
