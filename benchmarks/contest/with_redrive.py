"""redrive, with its default policy and its logs on."""

from benchmarks.contest.work import checked_handler
from benchmarks.harness import Job, Meter
from benchmarks.harness.ours import parking_for
from redrive import App
from redrive.cli.logs import configure_logs


async def consume(job: Job, meter: Meter) -> None:
    configure_logs("info", "auto")
    app = App(job.get("group", job["run"]))
    app.consumer(job["source"], **job["consumer"] | parking_for(job))(checked_handler(job, meter))
    async with app.running(broker=job["broker"], options=job.get("options")):
        await meter.finished()
