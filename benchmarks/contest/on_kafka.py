"""The Kafka rows. Every setting is the best of a short sweep on two cores, and the comments say what it showed."""

from benchmarks.contest.entries import doing, java, python, targets
from benchmarks.contest.stages import on_kafka, verify_kafka
from benchmarks.harness import Contender, Job, Row, Target
from benchmarks.kafka.topics import backlog

_REDRIVE, _FASTSTREAM, _PYRALLEL = "with_redrive:consume", "with_faststream:kafka_batches", "with_pyrallel:consume"
# One topic serves every row. It lasts the bare client for about three seconds.
BACKLOG = backlog(4_000_000)


def _row(work: str, title: str, contenders: list[Contender], goals: list[Target]) -> Row:
    working = doing(work, contenders)
    return Row(f"kafka-{work}", title, BACKLOG, working, goals, on_kafka, verify_kafka, ["kafka"])


def _spring_records(times: tuple[float, float]) -> Contender:
    """Its own way to keep order: a thread for each partition. It only waits, so it needs no warm-up to speak of."""
    return java("spring-kafka", "SpringKafka", times, 64, "Serial", listener="record", threads=12, batch=100)


def _spring_batches(times: tuple[float, float], heap: int, **settings: int) -> Contender:
    """Twelve listeners beat four. The parallel collector beats the serial one wherever both cores are busy."""
    batches: Job = {"listener": "batch", "threads": 12, "order": "key"}
    return java("spring-kafka-batches-diy", "SpringKafka", times, heap, "Parallel", **batches, **settings)


def _parallel_consumer(times: tuple[float, float], **pacing: int) -> Contender:
    """Its Reactor module was twice as quick as its core on virtual threads, and the core's own threads were slowest.

    Small fetches mix the partitions, so that more keys are ready. A buffer of 9,000 was slower.
    `pace` is well above its rate, and nearly doubles it; ParallelConsumer.java says why it needs one.
    """
    settings: Job = {"engine": "reactor", "concurrency": 3000, "batch": 3000, "fetch": 100_000, **pacing}
    return java("parallel-consumer", "ParallelConsumer", times, 512, "Parallel", **settings)


_CLEAN = [
    # A process has filled its core by 2,048 at a time.
    python("redrive", _REDRIVE, (1, 3), consumer={"concurrency": 2048}),
    python("redrive-x2", _REDRIVE, (2, 3), consumer={"concurrency": 1024}, processes=2),
    _spring_records((1, 1)),
    # Both JVMs are as quick after 5 s as after 10. Half the heap costs this one a sixth.
    _spring_batches((5, 3), 512, batch=3000),
    _parallel_consumer((5, 3), buffer=20_000, pace=300_000),
    # A batch lasts as long as its busiest key, so only a very large one keeps the core full.
    python("faststream-batches-diy", _FASTSTREAM, (0, 2), batch=100_000),
    python("faststream-batches-diy-x2", _FASTSTREAM, (2, 3), batch=80_000, processes=2),
    # Its scheduler slows as its queue grows, so it polls little at a time.
    # A second process doubles it, but the rebalance repeats messages, which the check of order cannot tell apart.
    python("pyrallel", _PYRALLEL, (0.5, 3), concurrency=1000, batch=20),
]

_FAULTY = [
    python("redrive", _REDRIVE, (3, 3), consumer={"concurrency": 1024}),
    python("redrive-x2", _REDRIVE, (4, 4), consumer={"concurrency": 1024}, processes=2),
    _spring_records((1, 3)),
    # A batch waits for its unluckiest key's ladders, so the rate grows for as long as the batch, the memory and the
    # work that a crash repeats do. These take 6 or 7 s each, and the clock covers whole ones.
    _spring_batches((6, 13), 768, batch=30_000, fetch=11_000_000),
    python("faststream-batches-diy", _FASTSTREAM, (0, 1), batch=200_000),
    _parallel_consumer((6, 4), buffer=30_000, pace=150_000),
    python("pyrallel", _PYRALLEL, (2, 3), concurrency=1500, batch=20),
]

_NOTHING = [
    python("redrive", _REDRIVE, (0.3, 2), consumer={}),
    # It would finish the backlog before it was warm, so it rehearses. Its batch listener is no quicker.
    java("spring-kafka", "SpringKafka", (0.2, 2), 256, "Serial", listener="record", threads=2, batch=2000, rehearsal=3),
    _parallel_consumer((4, 2), buffer=20_000, pace=400_000),
]

_STRONGEST = ["spring-kafka-batches-diy", "parallel-consumer"]

ROWS = [
    _row(
        "10ms",
        "A 10 ms handler in key order",
        _CLEAN,
        targets("redrive-x2", _CLEAN, [*_STRONGEST, "faststream-batches-diy-x2"]),
    ),
    _row(
        "faulty",
        "The same with the faulty mix",
        _FAULTY,
        targets("redrive-x2", _FAULTY, [*_STRONGEST, "faststream-batches-diy"]),
    ),
    _row(
        "nothing",
        "A typed handler that does nothing",
        _NOTHING,
        [Target("redrive", peer.name) for peer in _NOTHING[1:]],
    ),
]
