"""`redrive missions ...`: sends what the service's neighbours would."""

import asyncio
import codecs
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import cyclopts
import msgspec
from cyclopts import Parameter

from redrive import BadMessage, ConfigError, Json, ServiceOptions
from redrive.codecs import CloudEvent, CloudEvents
from redrive_services.common.sending import sender
from redrive_services.missions.model import CreateMissionCommand, ResponderLocationUpdatedEvent
from redrive_services.missions.properties_file import read_properties
from redrive_services.missions.settings import Settings, read_settings

File = Annotated[Path | None, Parameter(help="One JSON object, or JSON Lines. By default, standard input.")]
Broker = Annotated[str | None, Parameter(env_var="REDRIVE_BROKER", help="By default, the service's own.")]

commands = cyclopts.App(name="missions", help="Tools of the missions service.")


@commands.command
def send_command(file: File = None, /, *, broker: Broker = None) -> None:
    """Send each object as a CreateMissionCommand."""
    settings = _settings(broker)
    _send(settings, settings.commands.topic, CreateMissionCommand, "incident_id", file)


@commands.command
def send_location(file: File = None, /, *, broker: Broker = None) -> None:
    """Send each object as a ResponderLocationUpdatedEvent."""
    settings = _settings(broker)
    _send(settings, settings.updates.topic, ResponderLocationUpdatedEvent, "responder_id", file)


def _settings(broker: str | None) -> Settings:
    return read_settings(read_properties(os.environ), ServiceOptions(broker=broker))


def _send(settings: Settings, topic: str, kind: type, key_field: str, file: Path | None) -> None:
    decode, records = Json().decoder(kind), []
    for number, body in enumerate(_objects(file), 1):
        try:
            key = str(getattr(decode(body, ()), key_field))
        except BadMessage as error:
            raise ConfigError(f"Object {number} is not a {kind.__name__}: {error}. Nothing was sent.") from None
        event = CloudEvent(type=kind.__name__, source="redrive", datacontenttype="application/json", data=body)
        records.append((key, event))
    asyncio.run(_publish(settings, topic, records))
    print(f"Sent {len(records):,} to {topic}.")


def _objects(file: Path | None) -> list[bytes]:
    try:
        text = (file.read_bytes() if file else sys.stdin.buffer.read()).removeprefix(codecs.BOM_UTF8)
        return [bytes(raw) for raw in msgspec.json.Decoder(msgspec.Raw).decode_lines(text.decode())]
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"The input is not JSON in UTF-8: {error}. Nothing was sent.") from None


async def _publish(settings: Settings, topic: str, records: list[tuple[str, CloudEvent[Any]]]) -> None:
    codec = CloudEvents()
    async with sender("missions-sender", settings.broker, settings.kafka_security) as app:
        await asyncio.gather(*(app.publish(topic, event, key=key, codec=codec) for key, event in records))
