"""Half load is half of what 256 workers with a 10 ms handler can do. Each contender has its own client's publisher."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from benchmarks.harness import Contender, Job, Measurement, Row, Suite, Target
from benchmarks.harness.rows import CEILING, CONCURRENCY
from benchmarks.kafka import topics
from benchmarks.rabbitmq import queues
from benchmarks.sqlite import files

_SITES = {"kafka": topics, "rabbitmq": queues, "sqlite": files}
_RECEIVERS, _WAITING = "benchmarks.delay.receivers", "benchmarks.delay.waiting"
_LOADS: dict[str, Job] = {
    "idle": {"work": "nothing", "rate": 40, "warmup": 2, "seconds": 5, "linger": 0},
    "half": {"work": "10ms", "concurrency": CONCURRENCY, "rate": CEILING / 2, "warmup": 2, "seconds": 4, "linger": 0},
}
_IN_BACKOFF = 100_000


def _unprepared(quick: bool) -> AbstractContextManager[Job]:
    return nullcontext({"quick": quick})


def kept_pace(job: Job, measurement: Measurement) -> None:
    """A publisher that fell behind would lighten the load, and so shorten the delays."""
    if abs(measurement.figures["rate"] / job["rate"] - 1) > 0.05:
        raise RuntimeError(f"{measurement.figures['rate']:,.0f} messages arrived a second, and not {job['rate']:,.0f}.")


def _rows(broker: str) -> Iterator[Row]:
    site, servers = _SITES[broker], [] if broker == "sqlite" else [broker]

    @contextmanager
    def stage(job: Job) -> Iterator[None]:
        with site.stage(job):
            job["waiting"] = job.get("waiting", 0) // (5 if job["quick"] else 1)
            job["count"] -= job["waiting"]
            yield

    @contextmanager
    def stage_empty(job: Job) -> Iterator[None]:
        # A topic of its own, since the last run's messages are still in that run's.
        with site.backlog(0)(job["quick"]) as fresh:
            job |= fresh
            with site.stage(job):
                yield

    for name, job in _LOADS.items():
        contenders = [Contender("redrive", f"{_RECEIVERS}:with_redrive", job)]
        contenders += [Contender("bare", f"{_RECEIVERS}:bare_{broker}", job) for _ in servers]
        targets = [Target("redrive", "bare", at_most=2 if name == "half" else None, figure="p99_ms", allowance=2)]
        title = f"From publishing to the handler, at {job['rate']:,.0f} messages a second"
        yield Row(f"{broker}-{name}", title, _unprepared, contenders, targets, stage_empty, kept_pace, servers)

    rest: Job = {"work": "nothing", "rest": 4}
    contenders = [Contender("redrive", f"{_WAITING}:idle", rest)]
    contenders += [Contender("faststream", f"{_WAITING}:idle_faststream", rest) for _ in servers]
    targets = [Target("redrive", "faststream", figure="idle_cpu_percent")]
    yield Row(f"{broker}-rest", "With nothing to do", site.backlog(1000), contenders, targets, stage, servers=servers)

    job = {"work": "nothing", "rest": 2, "seconds": 20, "step": "in-place", "waiting": _IN_BACKOFF}
    jobs = {"none": job | {"waiting": 0}, "in-place": job, "later": job | {"step": "later"}}
    title = f"A handler that does nothing, while {_IN_BACKOFF:,} other messages wait for their next try"
    yield Row(
        f"{broker}-backoff",
        title,
        site.backlog(_IN_BACKOFF + (700_000 if broker == "kafka" else 100_000), keys=0),
        [Contender(name, f"{_WAITING}:backed_off", job) for name, job in jobs.items()],
        [Target("in-place", "none", at_least=0.9), Target("later", "none", at_least=1 / 1.3)],
        stage,
        servers=servers,
    )


SUITE = Suite([row for broker in _SITES for row in _rows(broker)], packages=["confluent-kafka", "faststream", "pika"])
