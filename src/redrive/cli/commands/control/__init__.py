"""`redrive status`, `pause`, `resume`, `retry-now` and `dead-letter-now`."""

import sys
from typing import Annotated

import msgspec
from cyclopts import Parameter

from redrive.cli.commands.control.screen import print_status, status_records
from redrive.cli.exits import Exit, Failed
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import Addresses, AsJson, BrokerUrl, TargetName
from redrive.cli.target import app_of, load_service
from redrive.cli.terminal import agrees, count, out, write_records
from redrive.control.fleet import Fleet, operator
from redrive.control.overview import outcome_of
from redrive.control.protocol import Gathered, Request
from redrive.errors import ConfigError
from redrive.service import ServiceOptions
from redrive.telemetry.logs import printable

ConsumerName = Annotated[str | None, Parameter(help="A consumer's name or source. By default, every consumer.")]
HeldIds = Annotated[str, Parameter(help="Held messages, by the ids that `redrive status` shows.")]


def status(target: TargetName, /, *, broker: BrokerUrl = None, at: Addresses = None, as_json: AsJson = False) -> None:
    """Show what an app's running processes are doing, and which messages they hold or have parked."""
    gathered = _ask(target, broker, at, Request("state"))[1]
    if as_json:
        write_records(status_records(gathered.answers))
    else:
        print_status(gathered.answers)
    if gathered.silent:
        raise Failed("\n".join(gathered.silent))


def pause(
    target: TargetName,
    consumer: ConsumerName = None,
    /,
    *,
    reason: str = "",
    broker: BrokerUrl = None,
    at: Addresses = None,
) -> None:
    """Start no more messages until `redrive resume`, or until the process restarts. Running handlers finish.

    Args:
        reason: Shown in readiness, the log and the console.
    """
    _command(target, broker, at, Request("pause", consumer, by=operator(), reason=_as_text(reason)))


def resume(
    target: TargetName, consumer: ConsumerName = None, /, *, broker: BrokerUrl = None, at: Addresses = None
) -> None:
    """End an operator's pause. A pause for an outage ends by itself."""
    _command(target, broker, at, Request("resume", consumer, by=operator()))


def retry_now(
    target: TargetName, /, *ids: HeldIds, all: bool = False, broker: BrokerUrl = None, at: Addresses = None
) -> None:
    """Bring a held message's next try forward.

    Args:
        all: Every held message.
    """
    if bool(ids) == all:
        raise ConfigError("Give the ids of held messages, as `redrive status` shows them, or else --all.")
    _command(target, broker, at, Request("retry_now", ids=_clean(ids) if ids else None, by=operator()))


def dead_letter_now(
    target: TargetName, /, *ids: HeldIds, yes: bool = False, broker: BrokerUrl = None, at: Addresses = None
) -> None:
    """Dead-letter a held message now. Its key goes on without it, so a later replay is out of order.

    Args:
        yes: Do not ask first.
    """
    if not ids:
        raise ConfigError("Give the ids of held messages, as `redrive status` shows them.")
    if not yes:
        if not sys.stdin.isatty():
            raise ConfigError("There is no terminal to ask on. Add --yes to go ahead.")
        if not agrees(f"Dead-letter {count(len(ids), 'message')}, and let later ones of the same key go first?"):
            raise Failed("Nothing was done.")
    note = "The key goes on, and nothing is parked. A replay will run after newer messages of its key."
    _command(target, broker, at, Request("dead_letter_now", ids=_clean(ids), by=operator()), note)


def _as_text(argument: str) -> str:
    """An argument may hold bytes that the locale could not decode."""
    return argument.encode(errors="replace").decode()


def _clean(ids: tuple[str, ...]) -> list[str]:
    # A name would not do: two consumers of one source may each hold a message of that name.
    if name := next((id for id in ids if "@" in id), None):
        raise ConfigError(f"{name!r} is a message's name. Give its id, from the first column of `redrive status`.")
    return list(dict.fromkeys(_as_text(id).strip().lower() for id in ids))


def _command(target: str, broker: str | None, at: list[str] | None, request: Request, note: str = "") -> None:
    outcome = outcome_of(*_ask(target, broker, at, request))
    for text in outcome.done or ([] if outcome.failed else ["No message is held"]):
        out.print(f"{printable(text)}.")
    if note and outcome.done:
        out.print(note)
    if outcome.failed:
        raise Failed("\n".join(f"{text.rstrip('.')}." for text in outcome.failed))


def _ask(target: str, broker: str | None, at: list[str] | None, request: Request) -> tuple[Request, Gathered]:
    service = load_service(target, ServiceOptions(broker))
    app = app_of(service, target)
    if request.name is not None:
        names = [found.name for found in app.consumers if request.name in (found.name, found.subscription.name)]
        if len(names) != 1:
            choices = ", ".join(found.name for found in app.consumers)
            raise ConfigError(f"{request.name!r} does not name one consumer. Choose from {choices}.")
        request = msgspec.structs.replace(request, name=names[0])
    fleet = Fleet(app.name, service.broker, at or ())

    async def ask() -> Gathered:
        gathered = await fleet.ask(request)
        if not gathered.answers:
            raise Failed("\n".join(gathered.silent) or await fleet.why_none(), Exit.FAILED)
        return gathered

    return request, run_cancellable(ask())
