"""Puts a consumer's rules into words, for `explain` and the console alike, and into records."""

import math
from itertools import groupby
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from redrive.brokers.records import LetterKind
from redrive.brokers.subscription import Subscription, name_of
from redrive.cli.commands.explain.conflicts import catches_bad_messages, fallback_rules, scoped_policies
from redrive.cli.terminal import numbers, table
from redrive.consumer import Consumer
from redrive.errors import BadMessage
from redrive.policy.rule import Rule
from redrive.policy.schedule import Stage, schedule
from redrive.policy.steps import DeadLetter, Ending, Ignore, Invalid, Pause, RetryLater, Stop
from redrive.policy.table import Policy
from redrive.rabbitmq import Queue
from redrive.values import spell_duration, spell_tries

_ORDERS = {"key": "in order by key", "custom": "in order by its own function", "partition": "in order by partition"}


class Ladder(NamedTuple):
    """One rule in words."""

    title: str
    matches: str
    # Each step's class and its label, for a picture of the ladder.
    steps: list[tuple[str, str]]
    pauses: list[str]
    # The rows of a table: the tries, the wait before each, the total wait, and how they are made.
    tries: list[tuple[str, str, str, str]]
    outcome: str
    order: str | None


class Explanation(NamedTuple):
    """One consumer's settings and rules in words."""

    notes: list[str]
    ladders: list[Ladder]


def explain_consumer(consumer: Consumer, broker_kind: str | None) -> Explanation:
    """Returns all that `explain` and the console say of a consumer's policy."""
    subscription = consumer.subscription
    timeout = "no timeout" if subscription.timeout is None else f"timeout {spell_duration(subscription.timeout)}"
    batches = f" batches of up to {subscription.batch_size:,}" if subscription.batch else ""
    settings = f"{subscription.concurrency}{batches} at a time, {_order_of(subscription)}, {timeout}"
    ladders = [
        ladder_of(title, rule, _ending_of(rule, subscription, broker_kind), effect_on_order(rule, subscription)[1])
        for title, rule in titled_rules(consumer)
    ]
    each = "Each topic that matches has a consumer of its own, with these settings." if subscription.pattern else None
    notes = (settings, each, _types_of(consumer), _parking_of(subscription), _brake_of(subscription))
    return Explanation(list(filter(None, notes)), ladders)


def cost_of_outage(consumer: Consumer) -> str:
    """Returns, in words, whether messages use up their tries while an outage has paused the consumer."""
    pauses = [step for _, rule in titled_rules(consumer) for step in rule.steps if isinstance(step, Pause)]
    if limits := [pause.limit for pause in pauses if pause.limit is not None]:
        return (
            f"A message that has been held for {spell_duration(min(limits))} can spend its tries, and be given up on."
        )
    return "The outage's errors spend no tries."


def _order_of(subscription: Subscription) -> str:
    """Returns the consumer's order in words."""
    return _ORDERS.get(subscription.order, "in no order")


def _parking_of(subscription: Subscription) -> str | None:
    """Returns, in words, how long a key waits behind its dead letter. A consumer with no order gets `None`."""
    if subscription.order == "none":
        return None
    if subscription.park_for == 0:
        return "park_for is 0, which gives order up: a key goes on at once without its dead letter."
    wait = "a key's later messages are parked behind its dead letter until that is replayed, discarded or released"
    if subscription.park_for is None:
        return f"park_for has no limit: {wait}."
    return f"park_for is {spell_duration(subscription.park_for)}: for up to that long, {wait}."


def _brake_of(subscription: Subscription) -> str:
    """Returns, in words, when the brake overrides the consumer's rules."""
    if subscription.brake is None:
        return "The brake is off, so these rules apply even when every message fails."
    return (
        f"The brake comes on once {subscription.brake:,} messages in a row have failed their first try. "
        "Until one succeeds, tries are then free and nothing is set aside."
    )


def effect_on_order(rule: Rule, subscription: Subscription) -> tuple[bool, str | None]:
    """Returns whether a rule keeps each key's order to the end, and a sentence that says why, if one is needed."""
    plan = schedule(rule)
    if subscription.order == "none":
        return False, None
    if later := next((stage for stage in plan.stages if isinstance(stage.step, RetryLater)), None):
        return False, f"RetryLater gives order up: the key goes on before try {later.first}, and nothing is parked."
    if not isinstance(plan.ending, DeadLetter | Invalid):
        return True, None
    if subscription.park_for is None:
        undecoded = subscription.order == "custom" and BadMessage in rule.matchers
        exception = " One that does not decode has no value to order by, so nothing waits for it." * undecoded
        return True, f"Its key then waits behind it, so order is kept.{exception}"
    when = f"after {spell_duration(subscription.park_for)}" if subscription.park_for else "at once"
    return False, f"Its key goes on {when}, which gives order up."


def titled_rules(consumer: Consumer) -> list[tuple[str, Rule]]:
    """Returns the rules of each of the consumer's policies, with their titles."""
    return [
        (f"{scope}: {title[0].lower()}{title[1:]}" if scope else title, rule)
        for scope, policy in scoped_policies(consumer)
        for title, rule in _titled_rules(policy)
    ]


def _types_of(consumer: Consumer) -> str | None:
    """Returns, in words, how a dispatcher chooses among its handlers. Any other consumer gets `None`."""
    if not (dispatch := consumer.dispatch):
        return None
    handlers = ", ".join(f"{key!r} goes to {chosen.handler_name}" for key, chosen in dispatch.by_type.items())
    return f"{handlers}. {dispatch.description}" if handlers else dispatch.description


def _titled_rules(policy: Policy) -> list[tuple[str, Rule]]:
    """Returns the policy's rules and then the default ones that can apply."""
    own = policy.rules
    rules = [(f"Rule {place + 1}", rule) for place, rule in enumerate(own)]
    rules += [("Default rule", rule) for rule in fallback_rules(own)]
    return rules if catches_bad_messages(own) else [*rules, ("Default rule", Rule(BadMessage, Invalid()))]


def ladder_of(title: str, rule: Rule, ending: str, order: str | None = None) -> Ladder:
    """Returns a rule's tries, waits, ending and effect on order, in words."""
    plan = schedule(rule)
    pauses = [_pause(step) for step in rule.steps if isinstance(step, Pause)]
    steps, tries = [("Pause", "Pause")] * len(pauses), [("1", "-", "-", "")] * bool(plan.stages)
    # Two steps can be equal and still be two steps.
    for _, (first, *rest) in groupby(plan.stages, lambda stage: id(stage.step)):
        name, last = type(first.step).__name__, [first, *rest][-1].last
        steps.append((name, f"{name} for ever" if last is None else f"{name}({last - first.first + 1})"))
        tries += [_row(first, _manner(first)), *(_row(stage, "") for stage in rest)]
    if plan.tries is None:
        return Ladder(title, rule.name, steps, pauses, tries, "It never gives up.", order)
    steps.append((type(plan.ending).__name__,) * 2)
    waited = f" and {spell_duration(plan.total)} of waiting" if plan.stages else ""
    return Ladder(title, rule.name, steps, pauses, tries, f"After {spell_tries(plan.tries)}{waited}: {ending}.", order)


def printable_ladder(ladder: Ladder) -> RenderableType:
    """Returns a ladder laid out for a terminal."""
    parts: list[RenderableType] = [*map(Text, ladder.pauses)]
    if ladder.tries:
        parts.append(grid := table(numbers("try"), numbers("wait"), numbers("total wait"), ""))
        for row in ladder.tries:
            grid.add_row(*row)
    parts += map(Text, filter(None, (ladder.outcome, ladder.order)))
    title = Text(f"{ladder.title}: {ladder.matches}", "bold")
    return Group(title, Padding(Group(*parts), (0, 0, 0, 2), expand=False), Text())


def _ending_of(rule: Rule, subscription: Subscription, broker_kind: str | None) -> str:
    """Returns, in words, what becomes of a message that has used up a rule's tries."""
    ending: Ending | None = schedule(rule).ending
    match ending:
        case Invalid():
            return f"set aside as invalid, in {_place(subscription, 'invalid', broker_kind)}"
        case Ignore():
            return "ignored, and gone for good"
        case Stop():
            return "the app stops, and the message stays on the broker"
    return f"dead-lettered to {_place(subscription, 'error', broker_kind)}"


def _place(subscription: Subscription, kind: LetterKind, broker_kind: str | None) -> str:
    """Names a failure destination. A RabbitMQ queue keeps its own, unless the consumer names another."""
    source = subscription.source
    if isinstance(source, Queue) and broker_kind in (None, "rabbitmq") and getattr(subscription, kind) is None:
        if source.dead_letters:
            return name_of(source.dead_letters)
        if exchange := source.arguments.get("x-dead-letter-exchange"):
            return f"the exchange {exchange}"
    return name_of(subscription.destination(kind))


def ladder_record(rule: Rule) -> dict[str, Any]:
    """Returns a rule's schedule as a JSON record. Times are in seconds, and `None` is no limit."""
    plan = schedule(rule)
    retries = [
        {
            "first_try": stage.first,
            "last_try": stage.last,
            "step": type(stage.step).__name__,
            "wait": stage.wait,
            "last_wait": stage.last_wait,
            "total_wait": None if stage.total == math.inf else stage.total,
        }
        for stage in plan.stages
    ]
    return {
        "matches": rule.name,
        "pause": any(isinstance(step, Pause) for step in rule.steps),
        "retries": retries,
        "ending": plan.ending and type(plan.ending).__name__,
    }


def _row(stage: Stage, manner: str) -> tuple[str, str, str, str]:
    return _span(stage), _wait(stage), "no limit" if stage.last is None else spell_duration(stage.total), manner


def _span(stage: Stage) -> str:
    if stage.last is None:
        return f"{stage.first} on"
    return str(stage.first) if stage.first == stage.last else f"{stage.first}-{stage.last}"


def _wait(stage: Stage) -> str:
    wait = spell_duration(stage.wait)
    if stage.last_wait != stage.wait:
        return f"{wait} to {spell_duration(stage.last_wait)}"
    return wait if stage.first == stage.last else f"{wait} each"


def _manner(stage: Stage) -> str:
    manner = "later, through the broker" if isinstance(stage.step, RetryLater) else "in place"
    jitter = stage.step.backoff.jitter
    return f"{manner}, with {jitter:.0%} jitter" if jitter else manner


def _pause(pause: Pause) -> str:
    first, longest = spell_duration(pause.backoff.initial), pause.backoff.max
    apart = f"{first} or more" if longest is None else f"{first} to {spell_duration(longest)}"
    limit = "" if pause.limit is None else f", or once it has been held for {spell_duration(pause.limit)}"
    return (
        f"Pause: a message's tries count only while others succeed{limit}.\n"
        f"After {pause.after} such failures in a row, probes go out {apart} apart."
    )
