"""Rows of the other suites, cut down so that five rounds take about a quarter of an hour on two idle cores."""

from dataclasses import replace

from benchmarks.deadletters.suite import LETTERS
from benchmarks.harness import Row, Suite, Target
from benchmarks.harness.discovery import load_suite

_SPRING_KAFKA, _PARALLEL_CONSUMER = "spring-kafka-batches-diy", "parallel-consumer"
_REPLAY = Target("replay", "publish", at_least=0.5)


def _row(suite: str, name: str, *targets: Target) -> Row:
    """With these targets, or else the row's own bounds, and only the contenders that they name."""
    row = {row.name: row for row in load_suite(suite).rows}[name]
    kept = targets or [one for one in row.targets if one.at_least or one.at_most]
    named = {one.subject for one in kept}
    for target in kept:
        named.update(target.against if isinstance(target.against, tuple) else [target.against])
    return replace(row.among(named), name=f"{suite}-{name}", targets=kept)


def _contest(name: str, ours: str, times: dict[str, float]) -> Row:
    """`times` gives the multiple of each peer's rate that is wanted."""
    rates = [Target(ours, peer, at_least=multiple) for peer, multiple in times.items()]
    return _row("contest", name, *rates, Target(ours, tuple(times), at_most=1, figure="peak_mb"))


def _halved(row: Row) -> Row:
    """With half of the dead letters, since RabbitMQ is slow to fill."""
    contenders = [replace(one, options=one.options | {"fraction": 2}) for one in row.contenders]
    return replace(row, title=row.title.replace(f"{LETTERS:,}", f"{LETTERS // 2:,}"), contenders=contenders)


SUITE = Suite(
    [
        # The first five rows are neighbours so that they share one topic.
        *(_row("batches", name) for name in ("upserts", "bad-rows", "nothing")),
        _contest("kafka-10ms", "redrive-x2", {_PARALLEL_CONSUMER: 2, _SPRING_KAFKA: 1}),
        _contest("kafka-faulty", "redrive-x2", {_PARALLEL_CONSUMER: 2}),
        _contest("rabbitmq-10ms", "redrive", {"spring-amqp-batches-diy": 1}),
        _contest("rabbitmq-faulty", "redrive-prefetch", {"spring-amqp-lanes-diy": 2}),
        _row("workers", "rabbitmq-partitions"),
        _row("deadletters", "kafka", _REPLAY),
        _halved(_row("deadletters", "rabbitmq", _REPLAY)),
    ],
    packages=["asyncpg", "confluent-kafka", "faststream", "msgspec", "pika"],
)
