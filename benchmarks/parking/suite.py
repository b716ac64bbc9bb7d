"""`delay`'s rows named `backoff` measure the other use of the parking lot: many messages waiting in `Retry`."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from benchmarks.harness import Contender, Job, Row, Suite, Target
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues

_SITES = {"kafka": (topics, 600_000), "rabbitmq": (queues, 150_000)}
_SIZES = {"100,000": 100_000, "1,000,000": 1_000_000}


def _row(broker: str) -> Row:
    site, others = _SITES[broker]

    @contextmanager
    def stage(job: Job) -> Iterator[None]:
        with site.backlog(0)(job["quick"]) as fresh:
            job |= fresh
            with site.stage(job):
                scale = 10 if job["quick"] else 1
                job |= {"count": 2, "seconds": 300, "parked": job["parked"] // scale, "others": others // scale}
                yield

    contenders = [Contender(name, "benchmarks.parking.story:stuck_key", {"parked": n}) for name, n in _SIZES.items()]
    targets = [
        Target("1,000,000", at_least=0.9, figure="others_over_clean"),
        Target("1,000,000", at_most=300, figure="peak_mb"),
        Target("1,000,000", at_least=0.5, figure="parking_over_publishing"),
        Target("1,000,000", at_least=0.5, figure="releasing_over_publishing"),
        Target("100,000", at_most=5, figure="take_over_s"),
        Target("1,000,000", "100,000", at_most=13, figure="take_over_s"),
    ]
    title = "One key with 100,000 and 1,000,000 messages behind its dead letter"
    return Row(broker, title, lambda quick: nullcontext({"quick": quick}), contenders, targets, stage, servers=[broker])


SUITE = Suite(list(map(_row, _SITES)))
