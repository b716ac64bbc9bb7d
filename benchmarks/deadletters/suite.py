import asyncio
import os
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import pika
from confluent_kafka.admin import AdminClient

from benchmarks.deadletters.letters import billing, fill
from benchmarks.harness.plan import Contender, Row, Suite, Target
from redrive.cli.connection import terminal_health

LETTERS = 100_000
_ENTRY = "benchmarks.deadletters.letters"
_URLS = {"kafka": "KAFKA_URL", "rabbitmq": "RABBITMQ_URL"}


class Stock:
    """Filling takes longer than what is measured, so letters that were only listed serve the next run too."""

    def __init__(self, kind):
        self._kind = kind
        self._held = ExitStack()
        self._left = {}

    @contextmanager
    def prepare(self, quick):
        self._left = {}
        with self._held:
            yield {"kind": self._kind, "quick": quick, "seconds": 120, "trial": 0}

    @contextmanager
    def stage(self, job):
        size = LETTERS // job.get("fraction", 1) // (5 if job["quick"] else 1)
        job["letters"] = 0 if job.get("empty") else size
        job["count"] = size - job.get("untimed", 0)
        left, self._left = self._left, {}
        if left.get("letters") == job["letters"]:
            job |= left
        else:
            self._held.close()
            self._held.enter_context(filled(job))
        yield
        if job.get("only_looks"):
            self._left = {name: job[name] for name in ("letters", "run", "broker")}


@contextmanager
def filled(job):
    with TemporaryDirectory() as folder:
        job["broker"] = os.environ[_URLS[job["kind"]]] if job["kind"] in _URLS else f"sqlite:///{folder}/broker.db"
        job["broker"] += job.get("query", "")
        try:
            asyncio.run(fill(job))
            yield
        finally:
            remove(job)


def remove(job):
    app = billing(job["run"])
    subscription = app.consumers[0].subscription
    plan = app.broker(job["broker"], None, terminal_health()).plan([subscription])
    names = [subscription.audit, *(it.name for it in plan if it.kind in ("topic", "queue"))]
    if job["kind"] == "kafka":
        admin = AdminClient({"bootstrap.servers": job["broker"].removeprefix("kafka://"), "log_level": 3})
        for deleted in admin.delete_topics(names).values():
            deleted.exception()
    elif job["kind"] == "rabbitmq":
        with pika.BlockingConnection(pika.URLParameters(job["broker"].partition("?")[0])) as connection:
            channel = connection.channel()
            for name in names:
                channel.queue_delete(name)
            for exchange in (it.name for it in plan if it.kind == "exchange"):
                channel.exchange_delete(exchange)


def row(kind, title):
    stock = Stock(kind)
    return Row(
        kind,
        f"{LETTERS:,} dead letters on {title}, each with a 1 kB traceback",
        stock.prepare,
        [
            Contender("publish", f"{_ENTRY}:publish", {"empty": True}),
            Contender("list", f"{_ENTRY}:listing", {"untimed": 1000, "only_looks": True}),
            Contender("replay", f"{_ENTRY}:replay"),
            Contender("replay-tenth", f"{_ENTRY}:replay", {"fraction": 10}),
            Contender("replay-with-trial", f"{_ENTRY}:replay", {"trial": 10}),
        ],
        [
            Target("list", at_most=2, figure="first_s"),
            Target("list", at_most=300, figure="peak_mb"),
            Target("replay", at_most=300, figure="peak_mb"),
            Target("replay", "publish", at_least=0.5),
            Target("replay", "replay-tenth", at_least=0.8),
            Target("replay-with-trial", "publish"),
        ],
        stage=stock.stage,
        servers=[kind] if kind in _URLS else [],
    )


SUITE = Suite([row("sqlite", "SQLite"), row("kafka", "Kafka"), row("rabbitmq", "RabbitMQ")])
