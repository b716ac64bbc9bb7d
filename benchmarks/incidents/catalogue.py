"""The incidents, as data. A message is a number, and its place in the backlog or the stream is that number."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal


class Answer(bytes, Enum):
    """What the dependency tells a handler to do."""

    SUCCEED = b"S"
    BUG = b"B"
    REFUSED = b"R"
    UNFAMILIAR = b"U"
    HTTP_500 = b"5"
    TIMED_OUT = b"T"
    EXIT = b"X"
    HANG = b"H"


@dataclass(frozen=True)
class Fault:
    """An answer that some messages get in place of success.

    It begins once `after` messages have succeeded. It lasts for `seconds` from its first answer, or for each message's
    first `tries`, or until an operator mends it. A fault that has no end makes its messages bad.
    """

    answer: Answer
    messages: Container[int]
    after: int = 0
    seconds: float = math.inf
    tries: float = math.inf
    is_mended: bool = False

    @property
    def is_permanent(self) -> bool:
        return self.seconds == self.tries == math.inf and not self.is_mended


@dataclass(frozen=True)
class Step:
    """What an operator or an orchestrator does, `after` that many seconds from the process's first call."""

    after: float
    action: Literal["kill", "restart", "replay"]
    mends: bool = False


@dataclass(frozen=True)
class Incident:
    """One incident. The messages past `backlog` are published at `rate` a second, from the consumer's first call.

    The run ends `watch` seconds after the last message and the last step, or sooner if every message has succeeded.
    It goes on for as long as messages are still succeeding.
    """

    name: str
    title: str
    story: str
    messages: int
    backlog: int
    watch: float
    faults: Sequence[Fault] = ()
    steps: Sequence[Step] = ()
    rate: float = 20
    partitions: int = 6
    key: Callable[[int], int] = lambda number: number % 250
    tenant: Callable[[int], int] | None = None
    undecodable: Container[int] = ()
    # The seconds that a call takes, given its message and the number of calls in progress.
    latency: Callable[[int, int], float] = lambda number, calls: (2 + number % 7) / 1000
    timeout: float = math.inf

    def is_bad(self, number: int) -> bool:
        """Whether the message can never succeed."""
        return number in self.undecodable or any(one.is_permanent and number in one.messages for one in self.faults)


_ALL = range(10_000)

INCIDENTS = [
    Incident(
        "failures",
        "A few messages fail",
        "In a backlog of 1,000, two messages always raise `KeyError`, and ten raise it once.",
        messages=1000,
        backlog=1000,
        watch=50,
        faults=[Fault(Answer.BUG, {300, 610}), Fault(Answer.BUG, range(40, 1000, 101), tries=1)],
    ),
    Incident(
        "outage",
        "An outage",
        "After 200 messages of a backlog of 1,000, every call is a connection error for 10 s.",
        messages=1000,
        backlog=1000,
        watch=45,
        faults=[Fault(Answer.REFUSED, _ALL, after=200, seconds=10)],
    ),
    Incident(
        "killer",
        "A message kills the process",
        "One message in a backlog of 600 ends the process at every try.",
        messages=600,
        backlog=600,
        watch=100,
        faults=[Fault(Answer.EXIT, {300})],
    ),
    Incident(
        "bad-release",
        "A bad release",
        "A release raises `KeyError` on every message: 300 in a backlog, and 300 more at 15 a second. "
        "The mended release replaces it after 15 s.",
        messages=600,
        backlog=300,
        rate=15,
        watch=25,
        faults=[Fault(Answer.BUG, _ALL, is_mended=True)],
        steps=[Step(15, "restart", mends=True)],
    ),
    Incident(
        "undecodable",
        "A producer changes its format",
        "After 50 good messages, 400 arrive at 50 a second that are not JSON. A consumer that learned the new format "
        "could still handle them, so the fewer that are set aside, the better.",
        messages=450,
        backlog=50,
        rate=50,
        watch=12,
        undecodable=range(50, 450),
    ),
    Incident(
        "bad-run",
        "A long run of bad messages",
        "A backlog of 500 messages always raises `KeyError`. Then 200 good ones, of other keys, arrive at 10 a second.",
        messages=700,
        backlog=500,
        rate=10,
        watch=15,
        key=lambda number: number,
        faults=[Fault(Answer.BUG, range(500))],
    ),
    Incident(
        "unfamiliar",
        "An outage from an unfamiliar client",
        "After 100 messages of a backlog of 600, every call raises an exception of an unknown class for 15 s.",
        messages=600,
        backlog=600,
        watch=35,
        faults=[Fault(Answer.UNFAMILIAR, _ALL, after=100, seconds=15)],
    ),
    Incident(
        "tenant-in-front",
        "A tenant is down, at the front",
        "A backlog of 300 messages, of different keys, is for a tenant that refuses connections for 20 s. "
        "Other tenants' 300 messages arrive behind them at 20 a second.",
        messages=600,
        backlog=300,
        watch=25,
        key=lambda number: number,
        tenant=lambda number: 0 if number < 300 else 1 + number % 3,
        faults=[Fault(Answer.REFUSED, range(300), seconds=20)],
    ),
    Incident(
        "tenant-in-four",
        "One tenant in four is down",
        "600 messages arrive at 30 a second. One in four is for a tenant that refuses connections for 20 s.",
        messages=600,
        backlog=4,
        rate=30,
        watch=20,
        key=lambda number: number % 200,
        tenant=lambda number: number % 4,
        faults=[Fault(Answer.REFUSED, _ALL[::4], seconds=20)],
    ),
    Incident(
        "http-500",
        "HTTP 500 for half the messages",
        "600 messages arrive at 30 a second. Half of them call a service that answers HTTP 500 for 20 s.",
        messages=600,
        backlog=2,
        rate=30,
        watch=20,
        faults=[Fault(Answer.HTTP_500, _ALL[::2], seconds=20)],
    ),
    Incident(
        "overload",
        "A dependency slows down under load",
        "A backlog of 600 calls a service that takes 30 ms with up to 12 callers, and longer with the square of their "
        "number beyond that. Calls time out after 0.5 s, which 49 callers reach.",
        messages=600,
        backlog=600,
        watch=45,
        latency=lambda number, calls: 0.03 * max(1, calls / 12) ** 2,
        timeout=0.5,
    ),
    Incident(
        "hang",
        "A dependency hangs",
        "Every call for a backlog of 20 hangs, and the handler has no time-out. The process is killed six times, as "
        "a liveness probe would kill it, and then the dependency recovers.",
        messages=20,
        backlog=20,
        watch=15,
        faults=[Fault(Answer.HANG, _ALL, is_mended=True)],
        steps=[*[Step(2, "kill")] * 5, Step(2, "kill", mends=True)],
    ),
    Incident(
        "two-kills",
        "Two kills from outside",
        "750 healthy messages arrive at 30 a second, and each call takes 20 ms. The process is killed twice, each time "
        "after 3 s of work.",
        messages=750,
        backlog=1,
        rate=30,
        watch=15,
        latency=lambda number, calls: 0.02,
        steps=[Step(3, "kill"), Step(3, "kill")],
    ),
    Incident(
        "busy-key",
        "A busy key's first message is stuck",
        "A backlog of 400 is in one partition, and half of it has one key, whose first message always gets HTTP 500. "
        "The 199 behind that message should wait, and the other keys should not.",
        messages=400,
        backlog=400,
        watch=15,
        partitions=1,
        key=lambda number: number if number % 2 else 0,
        faults=[Fault(Answer.HTTP_500, {0})],
    ),
    Incident(
        "replay",
        "A dead letter is replayed",
        "Each of 50 keys has four updates, and one key's second update raises `KeyError`. After 15 s the bug is mended "
        "and the dead letters are replayed: by `redrive dlq replay`, or for a peer by publishing them again.",
        messages=200,
        backlog=200,
        watch=15,
        key=lambda number: number % 50,
        faults=[Fault(Answer.BUG, {60}, is_mended=True)],
        steps=[Step(15, "replay", mends=True)],
    ),
]
