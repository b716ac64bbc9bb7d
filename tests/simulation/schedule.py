"""Everything that one simulated run will do, drawn from its seed."""

import json
import random
from dataclasses import dataclass

from redrive import Batch

# Must never appear in a log line, an event or a dead letter's cause.
SECRET = "hunter" + "2"
BUSY_PERIOD = 40.0

# How each bad message must end.
ENDINGS = {
    "poison": ("error", "ValueError"),
    "buggy": ("error", "ZeroDivisionError"),
    "garbled": ("invalid", "BadMessage"),
    "sick": ("error", "ConnectionError"),
    "hang": ("error", "TimedOut"),
    "killer": ("error", "Crashed"),
}
_KINDS = {"healthy": 70, "flaky": 8, "deferred": 5, "skipped": 3, "poison": 4, "garbled": 2, "sick": 1, "hang": 1}
# A buggy message is dead-lettered in place, and so holds its key. A slow one backs off for long enough to overflow.
_KINDS |= {"buggy": 5, "slow": 4}
_CLEAN_FAULTS = ["deploy", "join", "leave", "outage", "refuse", "replay", "replay too soon", "discard", "release"]
FAULTS = {
    "clean": _CLEAN_FAULTS,
    "kills": [*_CLEAN_FAULTS, *["kill"] * 5],
    "everything": [*_CLEAN_FAULTS, *["kill"] * 3, *["disconnect", "broker down", "lose confirms", "fail commits"] * 2],
}
# The most tries that each can cost a healthy message: its first failure and, where failing takes time, a try that
# begins in the fault and fails after another message has succeeded beyond its end.
COSTS = {"outage": 1, "refuse": 2, "lose confirms": 2, "broker down": 2}


@dataclass(frozen=True)
class Planned:
    id: int
    at: float
    key: bytes | None
    kind: str
    takes: float
    calls_dependency: bool = True
    awaits_publish: bool = True

    @property
    def body(self):
        card = SECRET if self.kind == "garbled" else [SECRET]
        return json.dumps({"id": self.id, "card": card}).encode()

    @property
    def headers(self):
        return [("id", b"%d" % self.id), ("odd", b"\xff\x00"), ("odd", None)]


@dataclass(frozen=True)
class PlannedFault:
    at: float
    kind: str
    duration: float
    # Picks the member or the destination.
    choice: int


class Schedule:
    def __init__(self, seed, *, batches=False):
        draw = random.Random(seed)
        self.seed = seed
        self.mode = draw.choice(["clean", "kills", "everything", "everything"])
        self.members = draw.randint(1, 3)
        self.partitions = draw.randint(1, 4)
        self.concurrency = draw.choice([1, 4, 64])
        self.order = draw.choice(["key", "key", "key", "partition"])
        self.max_messages = draw.choice([6, 30, 100_000, 100_000])
        self.guard = draw.choice([None, "plain", "breaker"])
        self.latency = draw.choice([0, 0.01, 0.2])
        self.commit_interval = draw.choice([0.01, 0.1, 2])
        # A handler that is cancelled after publishing repeats that, so only the full mix has too short a grace.
        self.grace = draw.choice([0.1, 5]) if self.mode == "everything" else 5

        self.park_for = draw.choice([None, None, None, 0, 10])

        kinds = _KINDS if self.mode == "clean" else {**_KINDS, "killer": 1}
        keys = [None, *(f"{SECRET}-{number}".encode() for number in range(draw.randint(1, 8)))]
        bursts = [round(draw.uniform(0, BUSY_PERIOD), 2) for _ in range(draw.randint(1, 12))]
        self.messages = [
            Planned(
                number,
                at,
                draw.choice(keys),
                draw.choices(list(kinds), list(kinds.values()))[0],
                draw.choice([0, 0.01, 0.1, 0.9]),
                calls_dependency=not self.guard or draw.random() < 0.7,
                awaits_publish=draw.random() < 0.8,
            )
            for number, at in enumerate(sorted(draw.choices(bursts, k=draw.randint(20, 60))))
        ]
        # Most faults fall just after a burst, while there is work to disturb.
        self.faults = [
            PlannedFault(
                round(draw.choice(bursts) + draw.expovariate(1), 3),
                draw.choice(FAULTS[self.mode]),
                draw.choice([0.3, 3, 20, 60]),
                draw.randrange(60),
            )
            for _ in range(draw.randint(1, 10))
        ]
        batch = Batch(
            draw.choice([1, 2, 5, 20, 1000]), wait=draw.choice([0, 0.05, 1]), max_bytes=draw.choice([1, 300, 2**20])
        )
        self.batch = batch if batches else None
        # Whether the batch handler raises BatchFailed, or leaves the engine to find the culprits.
        self.names_failures = batches and draw.random() < 0.4

    @property
    def can_be_blocked(self):
        """Whether a failing message may keep every other from its member, so that none can succeed beside it."""
        return self.order == "partition" or self.max_messages < 100

    def __str__(self):
        settings = {name: value for name, value in vars(self).items() if name not in ("messages", "faults")}
        return "\n".join(map(str, [settings, *self.messages, *sorted(self.faults, key=lambda fault: fault.at)]))
