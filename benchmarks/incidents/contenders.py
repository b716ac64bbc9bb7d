"""Who takes part, on which broker and with which settings, and the command that runs each."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.incidents.catalogue import Incident
from benchmarks.incidents.queues import DramatiqQueues, PlainQueue, QuorumQueues, RedriveQueues
from benchmarks.incidents.topics import Topic
from tools.spring import QUICK_START, peer_command

Command = Callable[[Mapping[str, Any]], list[str]]
_APPS = "benchmarks.incidents.apps"
_REDRIVE_APP = f"{_APPS}.with_redrive:app"


@dataclass(frozen=True)
class Contender:
    library: str
    site: type[Topic | PlainQueue]
    command: Command
    tuned: bool

    @property
    def settings(self) -> str:
        return "tuned" if self.tuned else "defaults"

    @property
    def name(self) -> str:
        return f"{self.library}.{self.site.broker}.{self.settings}".lower().replace(" ", "-")

    @property
    def replay_command(self) -> list[str] | None:
        """The library's own command for replaying dead letters, if it has one."""
        if self.library != "redrive":
            return None
        return [sys.executable, "-m", "redrive", "dlq", "replay", _REDRIVE_APP, "--all", "--yes"]

    def takes_part_in(self, incident: Incident) -> bool:
        """redrive's only tuning is a guard for each tenant, so it is run only where there are tenants."""
        return not (self.library == "redrive" and self.tuned and incident.tenant is None)


def _python(*arguments: str) -> Command:
    return lambda _: [sys.executable, "-m", *arguments]


def _java(library: str) -> Command:
    return lambda settings: peer_command("Incidents", *QUICK_START, library=library, **settings)


# Each library, its topic or queues by default and when it is tuned, and its command.
_LIBRARIES = [
    ("redrive", Topic, Topic, _python("redrive", "run", _REDRIVE_APP)),
    ("FastStream", Topic, Topic, _python(f"{_APPS}.with_faststream_kafka")),
    ("pyrallel", Topic, Topic, _python(f"{_APPS}.with_pyrallel")),
    ("Spring Kafka", Topic, Topic, _java("spring-kafka")),
    ("parallel-consumer", Topic, Topic, _java("parallel-consumer")),
    ("redrive", RedriveQueues, RedriveQueues, _python("redrive", "run", _REDRIVE_APP)),
    ("FastStream", PlainQueue, QuorumQueues, _python(f"{_APPS}.with_faststream_rabbit")),
    ("Dramatiq", DramatiqQueues, DramatiqQueues, _python("dramatiq", f"{_APPS}.with_dramatiq")),
    ("repid", PlainQueue, QuorumQueues, _python(f"{_APPS}.with_repid")),
    ("Spring AMQP", PlainQueue, QuorumQueues, _java("spring-amqp")),
]

CONTENDERS = [
    contender
    for library, site, tuned_site, command in _LIBRARIES
    for contender in (Contender(library, site, command, False), Contender(library, tuned_site, command, True))
]
