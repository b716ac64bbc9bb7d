"""`redrive explain`."""

import math
from collections.abc import Sequence

from rich.padding import Padding
from rich.text import Text

from redrive.app import App
from redrive.brokers.choose import broker_kind, broker_url
from redrive.cli.commands.explain.conflicts import (
    Retention,
    conflicts,
    longest_call,
    outage_rule,
    scoped_policies,
)
from redrive.cli.commands.explain.ladders import (
    effect_on_order,
    explain_consumer,
    ladder_of,
    ladder_record,
    printable_ladder,
    titled_rules,
)
from redrive.cli.connection import broker_of
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import AsJson, BrokerUrl, Options, StateUrl, TargetName
from redrive.cli.target import load_service
from redrive.cli.terminal import out, remark, write_records
from redrive.consumer import Consumer
from redrive.errors import ConfigError
from redrive.guard import GuardSnapshot, live_guards
from redrive.policy.rule import Rule
from redrive.policy.schedule import schedule
from redrive.service import Service, ServiceOptions
from redrive.values import spell_duration, spell_tries

_KAFKA_RETENTION = 7 * 86400.0


def explain(
    target: TargetName,
    /,
    *,
    broker: BrokerUrl = None,
    state: StateUrl = None,
    option: Options = None,
    as_json: AsJson = False,
) -> None:
    """Show each rule's tries and waits, and warn of settings that conflict.

    It makes no connection. Given a broker, it also checks that this kind of broker can honour the policy.
    """
    service = load_service(target, ServiceOptions(broker, state=state), option)
    consumers = service.app.consumers if service.app else []
    guards = live_guards()
    if not consumers and not guards:
        raise ConfigError(f"{target} has no consumers and no guards, so there is nothing to explain.")
    retention = run_cancellable(_retention(service, service.app)) if service.app else None
    warnings = {consumer.name: list(conflicts(consumer, retention, guards)) for consumer in consumers}
    if as_json:
        return _write(consumers, guards, warnings)
    for consumer in consumers:
        _print_consumer(consumer, guards, broker_kind(broker_url(service.broker)) if service.broker else None)
    for guard in guards:
        _print_guard(guard)
    for name, texts in warnings.items():
        for text in texts:
            remark("Warning", f"{name}: {text}", out)
    return None if any(warnings.values()) else out.print("No settings conflict.")


async def _retention(service: Service, app: App) -> Retention | None:
    """Returns how long the broker keeps an unsettled message. Only Kafka ever deletes one."""
    default = Retention(_KAFKA_RETENTION, "Kafka's default retention of 7 d")
    if not service.broker:
        return default
    broker = broker_of(app, service)
    resources = broker.plan([consumer.subscription for consumer in app.consumers])
    if broker_kind(broker_url(service.broker)) != "kafka":
        return None
    sources = {consumer.subscription.name for consumer in app.consumers}
    stated = [found.settings.get("retention.ms") for found in resources if found.name in sources]
    if not stated or None in stated:
        return default
    shortest = min(math.inf if int(value or 0) < 0 else int(value or 0) / 1000 for value in stated)
    return None if shortest == math.inf else Retention(shortest, f"the topic's retention of {spell_duration(shortest)}")


def _print_consumer(consumer: Consumer, guards: Sequence[GuardSnapshot], kind: str | None) -> None:
    subscription = consumer.subscription
    notes, ladders = explain_consumer(consumer, kind)
    out.print(Text(f"{consumer.handler_name} consumes {subscription.name} as {subscription.group}", "bold cyan"))
    out.print(Text("\n".join([*notes, ""])))
    for ladder in ladders:
        out.print(printable_ladder(ladder))
    for guard in guards:
        if guard.most_tries > 1:
            out.print(Text(f"Nested retries, if the handler calls guard {guard.name!r}", "bold"))
            out.print(Padding.indent(_nested(consumer, guard), 2), "")


def _nested(consumer: Consumer, guard: GuardSnapshot) -> str:
    rules = [outage_rule(policy) for _, policy in scoped_policies(consumer)]
    rule = max(rules, key=lambda rule: schedule(rule).tries or math.inf)
    plan = schedule(rule)
    if plan.tries is None or guard.most_tries == math.inf:
        return "A message that keeps failing makes calls without limit."
    each_try = min(longest_call(guard), consumer.subscription.timeout or math.inf)
    return (
        f"At worst, {spell_tries(plan.tries)} (the rule for {rule.name}) of {guard.most_tries:,.0f} calls each: "
        f"{plan.tries * guard.most_tries:,.0f} calls in {spell_duration(plan.total + plan.tries * each_try)}."
    )


def _print_guard(guard: GuardSnapshot) -> None:
    settings = guard.settings
    parts = ["no timeout" if settings.timeout is None else f"timeout {spell_duration(settings.timeout)}"]
    if settings.concurrency is not None:
        parts.append(f"{getattr(settings.concurrency, 'limit', settings.concurrency)} at a time")
    if settings.rate:
        parts.append(f"{settings.rate.calls} calls in {spell_duration(settings.rate.per)}")
    parts += ["a breaker" if settings.breaker else "no breaker", *([] if settings.retry else ["no retry"])]
    out.print(Text(f"Guard {guard.name!r}", "bold cyan"))
    out.print(f"{', '.join(parts)}\n")
    if settings.retry:
        rule = Rule(settings.retry_on, settings.retry)
        out.print(printable_ladder(ladder_of("Retry on", rule, "its fallback answers, or else it raises")))


def _write(consumers: Sequence[Consumer], guards: Sequence[GuardSnapshot], warnings: dict[str, list[str]]) -> None:
    for consumer in consumers:
        about = {"consumer": consumer.name}
        subscription = consumer.subscription
        brake = {"brake": subscription.brake}
        for title, rule in titled_rules(consumer):
            order = {"keeps_order": effect_on_order(rule, subscription)[0], "park_for": subscription.park_for}
            write_records([{"kind": "rule", **about, "rule": title, **ladder_record(rule), **order, **brake}])
        write_records({"kind": "warning", **about, "text": text} for text in warnings[consumer.name])
    for guard in guards:
        if retry := guard.settings.retry:
            record = ladder_record(Rule(guard.settings.retry_on, retry))
            write_records([{"kind": "guard", "guard": guard.name, **record, "ending": None}])
