"""The RabbitMQ rows, on redrive's default queue. It has a single active consumer, so nobody gains by a second process.

Every setting is the best of a short sweep on two cores, which the broker shares. Each `count` outlasts its run.
"""

from benchmarks.contest.entries import doing, java, python, targets
from benchmarks.contest.stages import on_rabbitmq, verify_rabbitmq
from benchmarks.harness import Contender, Job, Row, Target
from benchmarks.rabbitmq.queues import backlog


def _row(work: str, title: str, contenders: list[Contender], goals: list[Target]) -> Row:
    working = doing(work, contenders)
    return Row(f"rabbitmq-{work}", title, backlog(0), working, goals, on_rabbitmq, verify_rabbitmq, ["rabbitmq"])


def _redrive(
    times: tuple[float, float], count: int, name: str = "redrive", options: Job | None = None, **consumer: int
) -> Contender:
    return python(name, "with_redrive:consume", times, count=count, options=options, consumer=consumer)


def _spring(
    name: str, times: tuple[float, float], count: int, heap: int, collector: str, **settings: object
) -> Contender:
    one = java(name, "SpringAmqp", times, heap, collector, **settings)
    sizes: Job = {"count": count, "unacknowledged": settings["prefetch"]}
    return Contender(name, one.entry, one.options | sizes)


def _faststream(times: tuple[float, float], count: int, prefetch: int) -> Contender:
    """Its prefetch is its concurrency. Dramatiq is slower, with 128 threads or with 400."""
    sizes: Job = {"count": count, "prefetch": prefetch, "unacknowledged": prefetch}
    return python("faststream-unordered", "with_faststream:rabbitmq", times, **sizes)


# The second batch arrives while the first is handled. Batches beat lanes, which acknowledge singly, by half.
_BATCHES: Job = {"listener": "batch", "prefetch": 20_000, "batch": 10_000}

_CLEAN = [
    _redrive((0.5, 2.5), 300_000, concurrency=2048),
    # Its own way to keep order: one message at a time.
    _spring("spring-amqp", (0.5, 1), 1000, 32, "Serial", listener="record", prefetch=250),
    _spring("spring-amqp-batches-diy", (3, 2), 500_000, 256, "Parallel", **_BATCHES, order="key"),
    _spring("spring-amqp-batches-unordered", (3, 2), 500_000, 256, "Parallel", **_BATCHES, order="none"),
    _faststream((0.5, 1.5), 35_000, 512),
    Contender(
        "repid-unordered",
        "benchmarks.rabbitmq.with_repid:consume",
        {"concurrency": 1000, "count": 45_000, "warmup": 0.5, "seconds": 1.5, "ordered": False, "unacknowledged": 3000},
    ),
]

# A batch would wait for its slowest ladder, so here each message has its own virtual thread and acknowledgement.
_FAULTY = [
    _redrive((3, 3), 200_000, concurrency=512),
    _redrive((3, 3), 300_000, "redrive-prefetch", {"prefetch": 30_000}, concurrency=512),
    _spring("spring-amqp-lanes-diy", (3, 3), 150_000, 128, "Serial", listener="lanes", prefetch=10_000, order="key"),
    _spring("spring-amqp-unordered", (3, 3), 200_000, 128, "Serial", listener="lanes", prefetch=5000, order="none"),
    _faststream((2, 2), 55_000, 1000),
]

_NOTHING = [
    _redrive((0.3, 2), 250_000),
    _spring("spring-amqp", (2, 1.5), 450_000, 64, "Serial", listener="record", prefetch=5000, batch=500),
]

ROWS = [
    _row("10ms", "A 10 ms handler in key order", _CLEAN, targets("redrive", _CLEAN, ["spring-amqp-batches-diy"])),
    _row(
        "faulty",
        "The same with the faulty mix",
        _FAULTY,
        targets("redrive-prefetch", _FAULTY, ["spring-amqp-lanes-diy"]),
    ),
    _row("nothing", "A typed handler that does nothing", _NOTHING, [Target("redrive", "spring-amqp")]),
]
