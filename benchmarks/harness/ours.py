"""redrive as a contender on any broker, through its public interface, with default safety and its logs on."""

from collections.abc import Callable
from typing import Any

from benchmarks.harness.meter import Meter
from benchmarks.harness.plan import Job
from benchmarks.harness.workloads import handler_for
from redrive import App, Backoff, Pause, Policy, Retry, Rule, Unavailable
from redrive.cli.logs import configure_logs

_LADDER = Retry(875, Backoff(0.2, max=300))  # The default policy's, for an unavailable dependency.
_POLICIES = {
    "default": Policy(),
    "with-pause": Policy(Rule(Unavailable, Pause(), _LADDER)),
    "without-pause": Policy(Rule(Unavailable, _LADDER)),
}


def app_for(job: Job, meter: Meter) -> App:
    """Reads `broker`, `source` and `work` from the job, and `group`, `concurrency` and `policy` if they are there."""
    app = new_app(job)
    register(app, job, handler_for(job, meter))
    return app


def new_app(job: Job) -> App:
    configure_logs("info", "auto")  # As `redrive run` does.
    return App(job.get("group") or job["run"])


def parking_for(job: Job) -> dict[str, Any]:
    """The peers let a key go on past its dead letter, so redrive does too where the work makes dead letters."""
    return {"park_for": 0} if job.get("work") in ("faulty", "bad-rows") else {}


def register(app: App, job: Job, handler: Callable[..., Any], **settings: Any) -> None:
    usual = {"concurrency": job.get("concurrency", 64), "policy": _POLICIES[job.get("policy", "default")]}
    app.consumer(job["source"], **usual | parking_for(job) | settings)(handler)


async def run(app: App, job: Job, meter: Meter) -> None:
    async with app.running(broker=job["broker"]):
        await meter.finished()


async def consume(job: Job, meter: Meter) -> None:
    await run(app_for(job, meter), job, meter)
