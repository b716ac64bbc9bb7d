"""The rows that set redrive against itself, which are the same on every broker."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from benchmarks.harness.plan import Contender, Job, Row, Target
from benchmarks.harness.workloads import CALL_SECONDS

CONSUME = "benchmarks.harness.ours:consume"
CONCURRENCY = 256
CEILING = CONCURRENCY / CALL_SECONDS
WAITING: Job = {"work": "10ms", "concurrency": CONCURRENCY, "warmup": 1, "seconds": 5}

Backlog = Callable[..., Callable[[bool], AbstractContextManager[Job]]]
"""`backlog(*sizes)` gives a row's `prepare`. A job's `backlog` is an index into the sizes."""


def scaled(quick: bool, sizes: Sequence[int]) -> list[int]:
    return [size // 5 if quick else size for size in sizes]


def shorten(job: Job) -> None:
    """Fits a run's times to the smaller backlog of a quick run."""
    job |= {"warmup": job["warmup"] / 5, "seconds": job["seconds"] / 5}


def own_rows(like: Row, backlog: Backlog, short: int) -> list[Row]:
    """`like` lends its `stage` and `verify`. `short` is a backlog that is long enough to fill the look-ahead."""

    def row(name: str, title: str, sizes: Sequence[int], jobs: dict[str, Job], targets: Sequence[Target]) -> Row:
        contenders = [Contender(contender, CONSUME, job) for contender, job in jobs.items()]
        return replace(like, name=name, title=title, prepare=backlog(*sizes), contenders=contenders, targets=targets)

    def pausing(name: str, title: str, size: int, delay: float) -> Row:
        job = WAITING | {"work": "flaky", "delay": delay, "warmup": 4, "seconds": 8}
        jobs = {policy: job | {"policy": policy} for policy in ("with-pause", "without-pause")}
        return row(name, title, [size], jobs, [Target("with-pause", "without-pause", at_least=0.9)])

    return [
        row(
            "faulty",
            "10 ms handler; 10% of first tries fail, half as connection errors, and 1% of messages always fail",
            [600_000],
            # The warm-up is twice the ladder of a message that always fails.
            {"clean": WAITING, "faulty": WAITING | {"work": "faulty", "warmup": 3, "seconds": 15}},
            [Target("faulty", "clean", at_least=0.7)],
        ),
        pausing("pause", "10 ms handler; 30% of calls fail at random", 500_000, CALL_SECONDS),
        pausing("pause-instant", "Instant handler; 30% of calls fail at random", 1_200_000, 0),
        row(
            "backlog",
            "A backlog ten times as long: drained by a handler that does nothing, and held up by a 10 ms one",
            [short, 10 * short],
            {
                "short": {"work": "nothing", "seconds": 120},
                "long": {"work": "nothing", "seconds": 120, "backlog": 1},
                "short-10ms": WAITING,
                "long-10ms": WAITING | {"backlog": 1},
            },
            [
                Target("long", "short", at_most=1.2, figure="peak_mb"),
                Target("long-10ms", "short-10ms", at_most=1.2, figure="peak_mb"),
                Target("long", at_most=300, figure="peak_mb"),
                Target("long-10ms", at_most=300, figure="peak_mb"),
            ],
        ),
    ]
