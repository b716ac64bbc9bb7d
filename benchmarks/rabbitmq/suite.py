"""One process on one quorum queue, and what each level of safety costs."""

from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.harness.rows import CONSUME, WAITING
from benchmarks.harness.workloads import CALL_SECONDS
from benchmarks.rabbitmq.queues import backlog, stage, verify

_HERE = "benchmarks.rabbitmq"
_OUR_PUBLISH = f"{_HERE}.publishers:with_redrive"
_PEERS = ("faststream", "repid", "dramatiq")
_CONCURRENCY = 128
_TEN_MS: Job = {"work": "10ms", "concurrency": _CONCURRENCY, "warmup": 1, "seconds": 4}
_PUBLISHING: Job = {"publishes": True, "in_flight": 1000, "warmup": 0.5, "seconds": 3}
_CLASSIC: Job = {"settings": {"type": "classic"}}
_STREAM: Job = {"settings": {"type": "stream"}}


def _row(name: str, title: str, size: int, contenders: list[Contender], targets: list[Target]) -> Row:
    return Row(name, title, backlog(size), contenders, targets, stage, verify)


def _peers(job: Job) -> list[Contender]:
    # They may stop with a prefetch of messages handled and not acknowledged.
    job = job | {"count": 60_000, "warmup": 0.5, "seconds": 3, "unacknowledged": 2000}
    return [Contender(name, f"{_HERE}.with_{name}:consume", job) for name in _PEERS]


_NOTHING = _row(
    "nothing",
    "A typed handler that does nothing",
    200_000,
    [
        Contender("redrive", CONSUME, {"work": "nothing", "warmup": 0.3}),
        Contender("bare", f"{_HERE}.bare:consume", {"warmup": 0.3, "unacknowledged": 5000}),
        *_peers({"work": "nothing"}),
    ],
    [Target("redrive", "bare", at_least=0.7), *(Target("redrive", name, at_least=5) for name in _PEERS)],
)

_WAITING = _row(
    "10ms",
    f"A 10 ms handler, at most {_CONCURRENCY} at a time",
    80_000,
    [Contender("redrive", CONSUME, _TEN_MS), *_peers(_TEN_MS)],
    [Target("redrive", _CONCURRENCY / CALL_SECONDS, at_least=0.9), *(Target("redrive", name) for name in _PEERS)],
)

_PUBLISH = _row(
    "publish",
    "Confirmed publishing, 1,000 in flight",
    1_000_000,
    [
        Contender("redrive", _OUR_PUBLISH, _PUBLISHING),
        Contender("bare", f"{_HERE}.bare:publish", _PUBLISHING),
        Contender("aio-pika", f"{_HERE}.publishers:with_aio_pika", _PUBLISHING),
    ],
    [Target("redrive", "bare", at_least=0.7), Target("redrive", "aio-pika", at_least=3)],
)


def _faulty(concurrency: int) -> Row:
    clean = WAITING | {"concurrency": concurrency, "count": 650 * concurrency}
    # The warm-up is twice the ladder of a message that always fails.
    faulty: Job = clean | {"work": "faulty", "warmup": 3, "seconds": 8, "count": 1100 * concurrency}
    return _row(
        f"faulty-{concurrency}",
        f"10 ms handler, {concurrency} at a time; 10% of first tries fail, half as connection errors, and 1% of "
        "messages always fail",
        faulty["count"],
        [Contender("clean", CONSUME, clean), Contender("faulty", CONSUME, faulty)],
        [Target("faulty", "clean", at_least=0.7)],
    )


_PUBLISHING_LEVELS: dict[str, Job] = {
    "quorum": {},
    "quorum-one-at-a-time": {"in_flight": 1},
    "stream": _STREAM,
    "classic": _CLASSIC,
    "classic-transient": _CLASSIC | {"options": {"persistent": False}},
    "classic-unconfirmed": _CLASSIC | {"options": {"persistent": False, "confirm": False}},
}
_CONSUMING_LEVELS: dict[str, Job] = {
    "quorum": {},
    "stream": _STREAM,
    "classic": _CLASSIC,
    "classic-auto-ack": {"settings": {"type": "classic", "auto_ack": True}},
}

_SAFETY = [
    _row(
        "safety-publish",
        "Publishing at each level of safety",
        1_000_000,
        [Contender(name, _OUR_PUBLISH, _PUBLISHING | job) for name, job in _PUBLISHING_LEVELS.items()],
        [Target(name, "quorum") for name in list(_PUBLISHING_LEVELS)[1:]],
    ),
    _row(
        "safety-consume",
        "A handler that does nothing, at each level of safety",
        200_000,
        [
            Contender(name, f"{_HERE}.queue_types:consume", {"work": "nothing", "warmup": 0.3} | job)
            for name, job in _CONSUMING_LEVELS.items()
        ],
        [Target(name, "quorum") for name in list(_CONSUMING_LEVELS)[1:]],
    ),
]

SUITE = Suite(
    [_NOTHING, _WAITING, _PUBLISH, _faulty(128), _faulty(256), *_SAFETY],
    servers=["rabbitmq"],
    packages=["aio-pika", "dramatiq", "faststream", "msgspec", "pika", "repid"],
)
