"""Two workers against one. It needs two idle cores."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues
from benchmarks.sqlite import files

_BACKLOG = 40_000
_SCALES = [Target("two", "one", at_least=1.7)]
_UNORDERED: Job = {"order": None, "settings": {"arguments": {"x-single-active-consumer": None}}}


def _whole(backlog: Callable[[bool], AbstractContextManager[Job]]) -> Callable[[bool], AbstractContextManager[Job]]:
    """A quick run would be over before the second worker had its share."""
    return lambda _quick: backlog(False)


def _pair(options: Job) -> list[Contender]:
    options = {"warmup": 2, "seconds": 3} | options
    entry = "benchmarks.workers.supervised:consume"
    return [Contender("one", entry, options | {"workers": 1}), Contender("two", entry, options | {"workers": 2})]


_QUEUE = _whole(queues.backlog(_BACKLOG))

SUITE = Suite(
    [
        Row("sqlite", "SQLite, in key order", _whole(files.backlog(_BACKLOG)), _pair({}), _SCALES, files.stage),
        Row(
            "kafka",
            "Kafka, in key order",
            _whole(topics.backlog(_BACKLOG)),
            _pair({}),
            _SCALES,
            topics.stage,
            servers=["kafka"],
        ),
        Row(
            "rabbitmq",
            "RabbitMQ, with no order",
            _QUEUE,
            _pair(_UNORDERED),
            _SCALES,
            queues.stage,
            servers=["rabbitmq"],
        ),
        Row(
            "rabbitmq-partitions",
            "RabbitMQ, CPU-bound handler, key order, two workers",
            _whole(queues.backlog(_BACKLOG, query="partitions=12")),
            _pair({}),
            [Target("two", "one", at_least=1.8)],
            queues.stage,
            servers=["rabbitmq"],
        ),
        Row(
            "rabbitmq-keyed",
            "RabbitMQ, in key order with no partitions, where the second worker stands by",
            _QUEUE,
            _pair({}),
            [Target("two", "one")],
            queues.stage,
            servers=["rabbitmq"],
        ),
    ]
)
