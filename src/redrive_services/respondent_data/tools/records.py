"""Commands that send a case or a UAC, and wait for it to be stored."""

import asyncio
import secrets
import sys
import uuid
from typing import Annotated, Literal

import msgspec
from cyclopts import Parameter

from redrive import ConfigError
from redrive_services.respondent_data.domain.model import KEY_RULE, Address, Case, Uac, is_key, now
from redrive_services.respondent_data.inbound import CASE_KEY, UAC_KEY
from redrive_services.respondent_data.settings import Settings
from redrive_services.respondent_data.stores.base import Store
from redrive_services.respondent_data.tools import generator
from redrive_services.respondent_data.tools.shell import (
    Broker,
    Seconds,
    StoreUrl,
    print_line,
    run,
    say,
    settings_for,
    with_store,
)

DryRun = Annotated[bool, Parameter(help="Print the whole event, and send nothing.")]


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
    settings = settings_for(broker)
    if prefix := settings.inbound.dropped_prefix(questionnaire_id):
        say(f"The service drops questionnaire ids that start with {prefix}: this UAC will not be stored.")
    _send(settings, Uac(uac_hash, str(not inactive).lower(), questionnaire_id, case_id, form_type), UAC_KEY, dry_run)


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
    routing_key: str = CASE_KEY,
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
        routing_key: The key to send it with, on RabbitMQ.
    """
    settings = settings_for(broker)
    level = "E" if case_type == "CE" else "U"
    address = Address(address_line1, None, None, town, postcode, region, uprn, estab_type)
    case = Case(
        _checked_key(id or str(uuid.uuid4())),
        case_type=case_type,
        survey="CENSUS",
        collection_exercise_id=settings.collection_exercise_id,
        address_invalid=invalid,
        created_date_time=now(),
        address=msgspec.structs.replace(address, address_type=case_type, address_level=level),
    )
    _send(settings, case, routing_key, dry_run)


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
                return print_line(record)
            if asyncio.get_running_loop().time() >= deadline:
                sys.exit(
                    f"After {timeout:g} s the {kind} is {'stored, but does not match' if record else 'not stored'}."
                )
            await asyncio.sleep(0.05)

    with_store(store, look)


def _send(settings: Settings, record: Case | Uac, routing_key: str, dry_run: bool) -> None:
    if not dry_run:
        run(generator.send(settings, record, routing_key))
    print_line(generator.event_for(record) if dry_run else record)


def _checked_key(key: str) -> str:
    if not is_key(key):
        raise ConfigError(f"An id or a hash needs {KEY_RULE}.")
    return key


def _field(record: Case | Uac, path: str) -> str:
    value = msgspec.to_builtins(record)
    for name in path.split("."):
        if not isinstance(value, dict) or name not in value:
            raise ConfigError(f"The record has no field {path!r}.")
        value = value[name]
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
