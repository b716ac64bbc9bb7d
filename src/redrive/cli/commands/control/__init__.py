"""`redrive status`, `pause`, `resume`, `retry-now` and `dead-letter-now`."""

import asyncio
from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter

from redrive.app import App
from redrive.brokers.port import Lag
from redrive.brokers.shared.broker import Broker
from redrive.cli.commands.control.screen import print_status, status_records
from redrive.cli.connection import DEFAULT_BROKER, BrokerOptions, with_broker
from redrive.cli.exits import Failed
from redrive.cli.parameters import AsJson, TargetName
from redrive.cli.terminal import agrees, can_ask, count, out, write_records
from redrive.control.fleet import Fleet, operator
from redrive.control.outcome import Outcome
from redrive.control.overview import view_fleet
from redrive.control.pauses import Pauses
from redrive.control.protocol import Request
from redrive.errors import ConfigError
from redrive.telemetry.logs import printable

ConsumerName = Annotated[str | None, Parameter(help="A consumer's name or source. By default, every consumer.")]
HeldIds = Annotated[str, Parameter(help="Held messages, by the ids that `redrive status` shows.")]


def status(target: TargetName, /, *, where: BrokerOptions = DEFAULT_BROKER, as_json: AsJson = False) -> None:
    """Show what an app's processes are doing on every machine, and which messages they hold or have parked."""

    async def lags(fleet: Fleet) -> dict[str, Lag]:
        with suppress(ConfigError):  # The app has never run, or this user may not ask.
            return await fleet.lags()
        return {}

    async def show(app: App, broker: Broker) -> None:
        fleet = Fleet(app.name, app.consumers, broker)
        gathered, measured = await asyncio.gather(fleet.look(), lags(fleet))
        # Processes report their own pauses.
        pauses = [Pauses()] if gathered.answers else [Pauses(), *[each async for each in fleet.pauses()]]
        views = view_fleet((consumer.name for consumer in fleet.consumers), gathered, measured, pauses[-1])
        if as_json:
            write_records(status_records(gathered, views))
        else:
            print_status(gathered, views)
        if gathered.silent or not gathered.answers:
            raise Failed(_sentences(gathered.silent) or await fleet.why_none())

    with_broker(target, where, show)


def pause(
    target: TargetName, consumer: ConsumerName = None, /, *, reason: str = "", where: BrokerOptions = DEFAULT_BROKER
) -> None:
    """Start no more messages in any process, now or after a restart, until `redrive resume`. Running handlers finish.

    Args:
        reason: Shown by `redrive status` and the console, and in the log.
    """
    _order(target, where, Request("pause", consumer, by=operator(), reason=_as_text(reason)))


def resume(target: TargetName, consumer: ConsumerName = None, /, *, where: BrokerOptions = DEFAULT_BROKER) -> None:
    """End an operator's pause. A pause for an outage ends by itself."""
    _order(target, where, Request("resume", consumer, by=operator()))


def retry_now(target: TargetName, /, *ids: HeldIds, all: bool = False, where: BrokerOptions = DEFAULT_BROKER) -> None:
    """Bring a held message's next try forward.

    Args:
        all: Every held message.
    """
    if bool(ids) == all:
        raise ConfigError("Give the ids of held messages, as `redrive status` shows them, or else --all.")
    _order(target, where, Request("retry_now", ids=_clean(ids) if ids else None, by=operator()))


def dead_letter_now(
    target: TargetName, /, *ids: HeldIds, yes: bool = False, where: BrokerOptions = DEFAULT_BROKER
) -> None:
    """Dead-letter a held message now. Its key goes on without it, so a later replay is out of order.

    Args:
        yes: Do not ask first.
    """
    if not ids:
        raise ConfigError("Give the ids of held messages, as `redrive status` shows them.")
    if not yes:
        if not can_ask():
            raise ConfigError("There is no terminal to ask on. Add --yes to go ahead.")
        if not agrees(f"Dead-letter {count(len(ids), 'message')}, and let later ones of the same key go first?"):
            raise Failed("Nothing was done.")
    note = "The key goes on, and nothing is parked. A replay will run after newer messages of its key."
    _order(target, where, Request("dead_letter_now", ids=_clean(ids), by=operator()), note)


def _as_text(argument: str) -> str:
    """Returns an argument without the bytes that the locale could not decode."""
    return argument.encode(errors="replace").decode()


def _clean(ids: tuple[str, ...]) -> list[str]:
    # A name would not do: two consumers of one source may each hold a message of that name.
    if name := next((id for id in ids if "@" in id), None):
        raise ConfigError(f"{name!r} is a message's name. Give its id, from the first column of `redrive status`.")
    return list(dict.fromkeys(_as_text(id).strip().lower() for id in ids))


def _sentences(texts: list[str]) -> str:
    return "\n".join(f"{text.rstrip('.')}." for text in texts)


def _order(target: str, where: BrokerOptions, request: Request, note: str = "") -> None:
    async def give(app: App, broker: Broker) -> Outcome:
        request.name = None if request.name is None else _full_name(app, request.name)
        return await Fleet(app.name, app.consumers, broker).order(request)

    outcome = with_broker(target, where, give)
    for text in outcome.done or ([] if outcome.failed else ["No message is held"]):
        out.print(f"{printable(text)}.")
    if note and outcome.done:
        out.print(note)
    if outcome.failed:
        raise Failed(_sentences(outcome.failed))


def _full_name(app: App, name: str) -> str:
    """Returns the name of the one consumer that has this name or this source."""
    names = [found.name for found in app.consumers if name in (found.name, found.subscription.name)]
    if len(names) != 1:
        choices = ", ".join(found.name for found in app.consumers)
        raise ConfigError(f"{name!r} does not name one consumer. Choose from {choices}.")
    return names[0]
