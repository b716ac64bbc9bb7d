"""`redrive respondent-data ...`: tools for trying, testing and operating the service."""

import asyncio
import os
import secrets
import sys
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

import cyclopts
import msgspec
from cyclopts import Parameter

from redrive import App, BrokerUnreachable, ConfigError, PublishError, ServiceOptions, Unavailable
from redrive.outbox import Contention, OutboxEvent
from redrive_services.respondent_data import generator
from redrive_services.respondent_data.model import Address, Case, Uac, is_key
from redrive_services.respondent_data.settings import FirestoreProject, Settings, read_settings
from redrive_services.respondent_data.stores import open_store
from redrive_services.respondent_data.stores.base import Store

T = TypeVar("T")
Broker = Annotated[str | None, Parameter(help="The broker's URL. By default, the service's own.")]
StoreUrl = Annotated[str | None, Parameter(help="The store's URL. By default, the service's own.")]
DryRun = Annotated[bool, Parameter(help="Print the whole event, and send nothing.")]
Seconds = Annotated[float, Parameter(validator=cyclopts.validators.Number(gte=0))]

commands = cyclopts.App(name="respondent-data", help="Tools of the respondent-data service. Each prints JSON Lines.")
events = commands.command(cyclopts.App(name="events", help="Watch the events that the service sends."))
outbox = commands.command(cyclopts.App(name="outbox", help="Look after the events that it has yet to send."))


@commands.command
def send_uac(
    code: str | None = None,
    /,
    *,
    hash: str | None = None,
    case_id: str | None = None,
    questionnaire_id: str | None = None,
    form_type: str = "H",
    inactive: bool = False,
    dry_run: DryRun = False,
    broker: Broker = None,
) -> None:
    """Send a UAC event, and print the UAC.

    Args:
        code: The access code, as a respondent would type it. By default, a random one.
        hash: The code's hash, in place of the code.
        case_id: The case that it opens. By default it is unlinked.
        questionnaire_id: By default a random one, which starts with 01.
        form_type: H, I or C.
        inactive: The code has been used.
    """
    if code and hash:
        raise ConfigError("Give the access code or its --hash, not both.")
    uac_hash = _checked_key(hash or generator.hash_of(code or secrets.token_hex(8)))
    questionnaire_id = questionnaire_id or f"01{secrets.randbelow(10**14):014}"
    settings = _settings(broker)
    if len(questionnaire_id) > 2 and questionnaire_id[:2] in settings.inbound.dropped_prefixes:
        _say(
            f"The service drops questionnaire ids that start with {questionnaire_id[:2]}: this UAC will not be stored."
        )
    _send(settings, Uac(uac_hash, str(not inactive).lower(), questionnaire_id, case_id, form_type), dry_run)


@commands.command
def send_case(
    id: str | None = None,
    /,
    *,
    uprn: str = "123456",
    case_type: str = "HH",
    region: str = "E",
    address_line1: Annotated[str, Parameter(name="--line")] = "1 Example Street",
    town: str = "Exampleton",
    postcode: str = "ZZ9 9ZZ",
    estab_type: str = "HOUSEHOLD",
    invalid: bool = False,
    dry_run: DryRun = False,
    broker: Broker = None,
) -> None:
    """Send a case event, and print the case.

    Args:
        id: By default, a random UUID.
        uprn: The address's number.
        case_type: HH, CE, SPG or HI.
        region: E, W or N.
        address_line1: The first line of the address.
        town: The town's name.
        postcode: The postcode.
        estab_type: The kind of establishment.
        invalid: The address has been found not to be valid.
    """
    settings = _settings(broker)
    level = "E" if case_type == "CE" else "U"
    address = Address(address_line1, None, None, town, postcode, region, uprn, estab_type)
    case = Case(
        _checked_key(id or str(uuid.uuid4())),
        case_type=case_type,
        survey="CENSUS",
        collection_exercise_id=settings.collection_exercise_id,
        address_invalid=invalid,
        created_date_time=generator.now(),
        address=msgspec.structs.replace(address, address_type=case_type, address_level=level),
    )
    _send(settings, case, dry_run)


@commands.command
def wait(
    kind: Literal["case", "uac"],
    key: str,
    /,
    *,
    where: list[str] | None = None,
    timeout: Seconds = 30,
    store: StoreUrl = None,
) -> None:
    """Wait for a record to be stored, and print it.

    Args:
        kind: What to wait for.
        key: The case's id, or the UAC's hash.
        where: FIELD=VALUE, such as active=false or address.postcode=ZZ9 9ZZ. May be repeated.
        timeout: Seconds after which to give up, with exit status 1.
    """
    _checked_key(key)
    wanted = [condition.partition("=") for condition in where or ()]
    if not all(equals for _, equals, _ in wanted):
        raise ConfigError("--where takes FIELD=VALUE, as in --where active=false.")

    async def look(opened: Store) -> None:
        deadline = asyncio.get_running_loop().time() + timeout
        while True:
            record = await opened.case(key) if kind == "case" else (await opened.uac(key))[0]
            if record and all(_field(record, path) == value for path, _, value in wanted):
                return _print(record)
            if asyncio.get_running_loop().time() >= deadline:
                sys.exit(
                    f"After {timeout:g} s the {kind} is {'stored, but does not match' if record else 'not stored'}."
                )
            await asyncio.sleep(0.05)

    _with_store(store, look)


@events.command
def show(*, wait: Seconds = 0, broker: Broker = None) -> None:
    """Print the events sent since the last show or flush. On RabbitMQ, the first of these starts the watching.

    Args:
        wait: Seconds to wait for a first event.
    """
    if not _run(generator.observe(_settings(broker), lambda body: _print(msgspec.json.format(body, indent=-1)), wait)):
        _say("No new events.")


@events.command
def flush(*, broker: Broker = None) -> None:
    """Forget the events sent so far. Their real consumers still get them."""
    _print({"flushed": _run(generator.observe(_settings(broker), lambda _: None, 0))})


@outbox.command(name="list")
def list_unsent(*, limit: int = 100, store: StoreUrl = None) -> None:
    """Print the events that are not yet sent, those in trouble first.

    Args:
        limit: The most to print.
    """
    unsent = _with_store(store, lambda opened: opened.outbox.events(limit=limit))
    for event in unsent:
        _print(_record(event))
    if not unsent:
        _say("Every event has been sent.")


@outbox.command
def retry(id: str, /, *, store: StoreUrl = None) -> None:
    """Have the running service try a set-aside or deferred event again."""
    _decided(id, _with_store(store, lambda opened: opened.outbox.retry(id)))


@outbox.command
def discard(id: str, /, *, store: StoreUrl = None) -> None:
    """Delete a set-aside or deferred event for good, so that its case's later events go out."""
    _decided(id, _with_store(store, lambda opened: opened.outbox.discard(id)))


@commands.command
def send_backup(*, broker: Broker = None, store: StoreUrl = None) -> None:
    """Send the events that the original left in Firestore's event-backup. It is safe to run again."""
    settings = _settings(broker, store)
    if not isinstance(place := settings.store, FirestoreProject):
        raise ConfigError("The backup is in Firestore. Set GOOGLE_CLOUD_PROJECT, or give --store firestore://PROJECT.")

    async def send() -> None:
        async with open_store(place):
            from redrive_services.respondent_data.backup import send_backups

            async with generator.connected(app := App("respondent-data"), settings):
                sent, left = await send_backups(place, app)
        _print({"sent": sent, "left": left.total()})
        if left:
            sys.exit("\n".join(f"{count} not sent: {reason}" for reason, count in left.items()))

    _run(send())


def _settings(broker: str | None = None, store: str | None = None) -> Settings:
    settings = read_settings(os.environ, ServiceOptions(broker, store))
    if isinstance(settings.store, FirestoreProject):  # The start-up check is the service's own.
        return replace(settings, store=replace(settings.store, check_as=None))
    return settings


def _run(work: Coroutine[Any, Any, T]) -> T:
    try:
        return asyncio.run(work)
    except BrokerUnreachable:
        raise
    except PublishError as error:
        sys.exit(f"{error} Start the service first, which creates its queues.")
    except (Contention, Unavailable) as error:
        sys.exit(str(error))


def _with_store(url: str | None, work: Callable[[Store], Awaitable[T]]) -> T:
    async def run() -> T:
        async with open_store(_settings(store=url).store) as store:
            return await work(store)

    return _run(run())


def _send(settings: Settings, record: Case | Uac, dry_run: bool) -> None:
    if not dry_run:
        _run(generator.send(settings, record))
    _print(generator.event_for(record) if dry_run else record)


def _checked_key(key: str) -> str:
    if not is_key(key):
        raise ConfigError("An id or a hash needs 1 to 1,500 bytes, with no slash.")
    return key


def _field(record: Case | Uac, path: str) -> str:
    value = msgspec.to_builtins(record)
    for name in path.split("."):
        if not isinstance(value, dict) or name not in value:
            raise ConfigError(f"The record has no field {path!r}.")
        value = value[name]
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _record(event: OutboxEvent) -> object:
    about = {"id": event.id, "state": event.state, "tries": event.tries, "error": event.error}
    return about | {"body": msgspec.Raw(event.body or b"null")}


def _decided(id: str, found: bool) -> None:
    if not found:
        sys.exit(f"No set-aside or deferred event has the id {id!r}. See `redrive respondent-data outbox list`.")


def _print(value: object) -> None:
    print((value if isinstance(value, bytes) else msgspec.json.encode(value)).decode(), flush=True)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
