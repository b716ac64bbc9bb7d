"""`redrive topology`."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.table import Column

from redrive.brokers.port import Findings, Resource
from redrive.brokers.shared.broker import Broker
from redrive.brokers.shared.delays import with_ladder
from redrive.brokers.subscription import Subscription
from redrive.cli.connection import broker_of, connected
from redrive.cli.exits import Failed
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import AsJson, BrokerUrl, Options, StateUrl, TargetName
from redrive.cli.target import app_of, load_service
from redrive.cli.terminal import count, out, remark, table, write_records
from redrive.consumer import Consumer
from redrive.control.logs import AppLogs
from redrive.errors import ConfigError
from redrive.patterns.matching import resolve
from redrive.service import ServiceOptions


def topology(
    target: TargetName,
    action: Literal["print", "check", "apply"],
    /,
    *,
    broker: BrokerUrl = None,
    state: StateUrl = None,
    option: Options = None,
    as_json: AsJson = False,
    definitions: Annotated[bool, Parameter(help="With print, on RabbitMQ: write a definitions file.")] = False,
    delays: Annotated[bool, Parameter(help="Include what delayed messages wait in.")] = False,
) -> None:
    """Print, check or create an app's topics and queues.

    Args:
        action: print makes no connection. check changes nothing. apply creates what is missing.
    """
    if definitions and action != "print":
        raise ConfigError("--definitions goes with `print`.")
    service = load_service(target, ServiceOptions(broker, state=state), option)
    app = app_of(service, target)

    async def act() -> None:
        adapter = broker_of(app, service, declare=action == "apply")

        def subscriptions_of(consumers: Sequence[Consumer]) -> list[Subscription]:
            found = [consumer.subscription for consumer in consumers]
            return [with_ladder(each, adapter.transport.capabilities) for each in found] if delays else found

        subscriptions = subscriptions_of(app.consumers)
        resources, logs = adapter.plan(subscriptions), AppLogs.of(app.name, app.consumers)
        for_logs = [resource for log in logs for resource in adapter.store.plan(log)]
        if definitions:
            print(json.dumps(adapter.transport.definitions(subscriptions, logs if for_logs else ()), indent=2))
        elif action == "print":
            _print_plan([*resources, *for_logs], as_json)
            if patterns := [each.name for each in subscriptions if each.pattern]:
                remark("Note", f"TOPIC stands for each topic that matches {' or '.join(patterns)}.")
        else:
            async with connected(adapter):
                subscriptions = subscriptions_of(await resolve(app.consumers, adapter))
                await _compare(adapter, subscriptions, logs, action, as_json)
            if not as_json:
                summary = _summary([*adapter.plan(subscriptions), *for_logs])
                out.print(f"All that {app.name} needs is in place: {summary}.")

    run_cancellable(act())


def _print_plan(resources: Sequence[Resource], as_json: bool) -> None:
    if as_json:
        return write_records(map(asdict, resources))
    grid = table(Column("kind", no_wrap=True), Column("name", overflow="fold"), Column("for", overflow="fold"))
    for resource in resources:
        settings = [f"  {name}={value}" for name, value in resource.settings.items()]
        grid.add_row(resource.kind, resource.name, "\n".join([resource.purpose, *settings]))
    return out.print(grid)


async def _compare(
    broker: Broker, subscriptions: Sequence[Subscription], logs: AppLogs, action: str, as_json: bool
) -> None:
    findings = await (broker.apply if action == "apply" else broker.check)(subscriptions)
    for log in (log for log in logs if broker.store.plan(log) and not findings.faults):
        try:
            await broker.store.ensure(log, create=action == "apply")
        except ConfigError as error:
            note = f"{error} The app can run without it, but `status`, `pause` and the console cannot reach it."
            findings = Findings(findings.faults, [*findings.notes, note])
    if as_json:
        kinds = {"fault": findings.faults, "note": findings.notes}
        write_records({"kind": kind, "text": text} for kind, texts in kinds.items() for text in texts)
    else:
        for note in findings.notes:
            remark("Note", note)
    if findings.faults:
        raise Failed(
            "\n  ".join([f"The broker's topology has {count(len(findings.faults), 'fault')}:", *findings.faults])
        )


def _summary(resources: Sequence[Resource]) -> str:
    return ", ".join(count(number, kind) for kind, number in Counter(found.kind for found in resources).items())
