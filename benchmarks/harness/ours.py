"""redrive as a contender on any broker, through its public interface, with default safety and its logs on."""

from benchmarks.harness.meter import Meter
from benchmarks.harness.plan import Job
from benchmarks.harness.workloads import handler_for
from redrive import App, Backoff, Pause, Policy, Retry, Rule, Unavailable
from redrive.cli.logs import configure_logs

_LADDER = Retry(20, Backoff(0.2, max=60))  # The default policy's, for an unavailable dependency.
_POLICIES = {
    "default": Policy(),
    "with-pause": Policy(Rule(Unavailable, Pause(), _LADDER)),
    "without-pause": Policy(Rule(Unavailable, _LADDER)),
}


def app_for(job: Job, meter: Meter) -> App:
    """Reads `broker`, `source` and `work` from the job, and `group`, `concurrency` and `policy` if they are there."""
    configure_logs("info", "auto")  # As `redrive run` does.
    app = App(job.get("group") or job["run"])
    policy = _POLICIES[job.get("policy", "default")]
    app.consumer(job["source"], concurrency=job.get("concurrency", 64), policy=policy)(handler_for(job, meter))
    return app


async def consume(job: Job, meter: Meter) -> None:
    async with app_for(job, meter).running(broker=job["broker"]):
        await meter.finished()
