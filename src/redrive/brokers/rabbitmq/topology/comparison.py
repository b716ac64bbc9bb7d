"""Learns how an existing queue was declared.

AMQP cannot show a queue's arguments. But declaring the queue again changes nothing, and the refusal names the first
argument that differs, with its value. Only a user who may configure the queue gets that answer.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from redrive.brokers.rabbitmq.topology.specs import DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, MAX_PRIORITY, QueueSpec
from redrive.brokers.rabbitmq.wire.connection import Connection
from redrive.brokers.rabbitmq.wire.errors import Closed

_NAME = re.compile(r"inequivalent arg '([^']*)'")
_VALUE = r"(?:none|(?:the value )?'(.*?)'(?: of type '(\w+)')?)"
_VALUES = re.compile(f": received {_VALUE} but current is {_VALUE}$")


@dataclass(frozen=True, slots=True)
class Mismatch:
    """An argument that differs. A value is `None` where it is not set."""

    argument: str
    # False if RabbitMQ cut its reply short, which it does at 255 bytes. The values are then unknown.
    complete: bool = False
    ours: Any = None
    theirs: Any = None


def mismatch_in(refusal: Closed | None) -> Mismatch | None:
    """The argument that a refused declaration names, if it names one."""
    if not (name := _NAME.search(str(refusal))):
        return None
    if not (values := _VALUES.search(str(refusal))):
        return Mismatch(name[1])
    return Mismatch(name[1], True, _typed(*values.group(1, 2)), _typed(*values.group(3, 4)))


def is_earlier_error_route(queue: QueueSpec, mismatch: Mismatch) -> bool:
    """Whether the queue differs only in that it was declared under another `error=`."""
    if mismatch.argument == DEAD_LETTER_EXCHANGE:
        return queue.follows_error and not (mismatch.complete and mismatch.theirs is None)
    return queue.follows_error and mismatch.argument == DEAD_LETTER_KEY


async def compare(
    connection: Connection, queue: QueueSpec, accept: Callable[[QueueSpec, Mismatch], bool] = is_earlier_error_route
) -> tuple[QueueSpec, Closed | None]:
    """Returns the queue with the differences that `accept` allows, and RabbitMQ's refusal of any other.

    The queue must exist, or this would create it.
    """
    accepted = set()
    while True:
        refusal = await connection.refusal(queue.declaration(connection.server_version))
        mismatch = mismatch_in(refusal)
        if not (mismatch and mismatch.complete and accept(queue, mismatch)) or mismatch.argument in accepted:
            return queue, refusal
        accepted.add(mismatch.argument)
        arguments = {**(queue.arguments or {}), mismatch.argument: mismatch.theirs}
        queue = replace(queue, arguments={name: value for name, value in arguments.items() if value is not None})


async def earlier_error_queues(connection: Connection, queues: Iterable[QueueSpec]) -> list[str]:
    """The error queues that these were declared with, where `error=` has changed since."""
    names = []
    for queue in queues:
        if queue.follows_error and await connection.queue_exists(queue.name):
            actual, _ = await compare(connection, queue)
            name = actual.dead_letter_queue
            if actual != queue and name and await connection.queue_exists(name):
                names.append(name)
    return names


async def is_priority_queue(connection: Connection, queue: QueueSpec) -> bool:
    """Whether the queue has `x-max-priority`, as far as this user can tell."""
    if queue.arguments is not None or queue.type not in (None, "classic"):
        return bool((queue.arguments or {}).get(MAX_PRIORITY))
    # No queue can have this value, so the declaration always differs and can create nothing.
    probe = replace(queue, arguments={MAX_PRIORITY: -1})
    _, refusal = await compare(connection, probe, lambda _, mismatch: mismatch.argument != MAX_PRIORITY)
    mismatch = mismatch_in(refusal)
    return bool(mismatch and mismatch.argument == MAX_PRIORITY and mismatch.theirs)


def _typed(text: str | None, amqp_type: str | None) -> Any:
    """The value that a refusal quotes. RabbitMQ names its type only where the other side has no value."""
    if text is None or amqp_type in (None, "longstr"):
        return text
    if amqp_type == "bool":
        return text == "true"
    return int(text) if text.removeprefix("-").isdecimal() else text
