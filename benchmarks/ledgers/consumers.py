"""Who takes part, on which broker, and the command that runs each."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.ledgers.queues import DramatiqQueues, PlainQueue, RedriveQueues
from benchmarks.ledgers.topics import Topic
from tools.spring import QUICK_START, peer_command

Command = Callable[[Mapping[str, Any]], list[str]]
_APPS = "benchmarks.ledgers.apps"


@dataclass(frozen=True)
class Consumer:
    name: str
    site: type[Topic | PlainQueue]
    command: Command

    @property
    def broker(self) -> str:
        return "kafka" if self.site is Topic else "rabbitmq"


def _python(*arguments: str) -> Command:
    return lambda _: [sys.executable, "-m", *arguments]


def _java(library: str) -> Command:
    return lambda settings: peer_command("Defaults", *QUICK_START, library=library, **settings)


_REDRIVE = _python("redrive", "run", f"{_APPS}.with_redrive:app")

CONSUMERS = [
    Consumer("redrive", Topic, _REDRIVE),
    Consumer("faststream-aiokafka", Topic, _python(f"{_APPS}.with_faststream", "aiokafka")),
    Consumer("faststream-confluent", Topic, _python(f"{_APPS}.with_faststream", "confluent")),
    Consumer("pyrallel", Topic, _python(f"{_APPS}.with_pyrallel")),
    Consumer("spring-kafka", Topic, _java("spring-kafka")),
    Consumer("parallel-consumer", Topic, _java("parallel-consumer")),
    Consumer("redrive", RedriveQueues, _REDRIVE),
    Consumer("faststream", PlainQueue, _python(f"{_APPS}.with_faststream", "rabbit")),
    Consumer("dramatiq", DramatiqQueues, _python("dramatiq", f"{_APPS}.with_dramatiq")),
    Consumer("repid", PlainQueue, _python(f"{_APPS}.with_repid")),
    Consumer("spring-amqp", PlainQueue, _java("spring-amqp")),
]
