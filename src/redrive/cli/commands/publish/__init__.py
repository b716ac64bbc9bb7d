"""`redrive publish`."""

import os
from pathlib import Path
from typing import Annotated, BinaryIO

from cyclopts import Parameter

from redrive.brokers.choose import broker_url, build_broker
from redrive.brokers.shared.delays import checked_delay
from redrive.cli.commands.publish.sending import Sending
from redrive.cli.connection import connected, terminal_health
from redrive.cli.exits import Exit, Failed
from redrive.cli.loop import run_cancellable
from redrive.cli.parameters import BrokerUrl, Options, client_options
from redrive.errors import BrokerUnreachable, ConfigError
from redrive.values import whole_number


def publish(
    destination: str,
    # It arrives as a string. `Path` makes a shell complete it as a file.
    file: Annotated[str | Path, Parameter(allow_leading_hyphen=True)] = "-",
    /,
    *,
    key: Annotated[str | None, Parameter(metavar="FIELD")] = None,
    delay: Annotated[float, Parameter(metavar="SECONDS")] = 0,
    from_line: Annotated[int, Parameter(metavar="N")] = 1,
    broker: BrokerUrl = None,
    option: Options = None,
) -> None:
    """Publish JSON Lines, each line as one message. Stops at the first bad line.

    Args:
        destination: The topic.
        file: The file to read; - is standard input.
        key: The field that holds each message's key, such as id or customer.id.
        delay: How long consumers wait before they handle each message.
        from_line: Pass over the lines before this one, to carry on after a stop.
    """
    whole_number(from_line, "--from-line", least=1)
    checked_delay(delay, "--delay")
    if not destination or destination != destination.strip() or not destination.isprintable():
        raise ConfigError(f"The destination must be a topic's name; got {destination!r}.")
    if key is not None and not all(key.split(".")):
        raise ConfigError(f"--key takes a field's name or a dotted path, such as customer.id; got {key!r}.")
    if file == "-" and os.path.isfile(destination) and destination.endswith((".jsonl", ".ndjson", ".json")):
        raise ConfigError(f"{destination} is a file. Name the topic first: redrive publish TOPIC {destination}")
    url, options = broker_url(broker), client_options(option)
    with _opened(str(file)) as source:
        sending = Sending(source, destination, key, from_line, delay)

        async def send() -> None:
            async with connected(build_broker(url, options, terminal_health())) as adapter:
                await sending.run(adapter)

        try:
            run_cancellable(send())
        except BrokerUnreachable as error:
            raise Failed(f"{error}\nPublished: nothing.", Exit.BROKER) from None
        except KeyboardInterrupt:
            sending.stop = sending.stop or Failed("Interrupted.", Exit.INTERRUPTED)
    sending.report()


def _opened(file: str) -> BinaryIO:
    try:
        return open(0 if file == "-" else file, "rb", buffering=0, closefd=file != "-")
    except OSError as error:
        if file.startswith("--"):
            raise ConfigError(f"Unknown option {file.partition('=')[0]}. See `redrive publish --help`.") from None
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
