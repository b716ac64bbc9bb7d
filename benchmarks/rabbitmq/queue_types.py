"""redrive on a queue other than its default."""

from benchmarks.harness import Job, Meter, ours
from benchmarks.rabbitmq.queues import source_of


async def consume(job: Job, meter: Meter) -> None:
    await ours.consume(job | {"source": source_of(job)}, meter)
