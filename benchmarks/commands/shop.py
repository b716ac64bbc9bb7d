"""The app that the commands are given. It imports only what a user's would."""

import json
import os

from redrive import App, Backoff, Policy, Retry, Rule

JOB_VARIABLE = "BENCHMARK_JOB"
_AN_HOUR = Policy(Rule(ValueError, Retry(1, Backoff(3600))))


def sources(job):
    return [job["run"], *(f"{job['run']}-{number}" for number in range(1, job.get("consumers", 1)))]


async def bill(body: bytes) -> None:
    raise ValueError("the order has no price")


def build():
    """Every message fails, and is then held for an hour."""
    app = App("billing")
    for source in sources(json.loads(os.environ[JOB_VARIABLE])):
        app.consumer(source, policy=_AN_HOUR, brake=None)(bill)
    return app
