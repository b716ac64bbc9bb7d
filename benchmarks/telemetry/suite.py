"""One consumer process on SQLite, with a handler that does nothing: where any overhead shows most."""

from benchmarks.harness import Contender, Row, Suite, Target
from benchmarks.harness.rows import CONSUME
from benchmarks.sqlite.files import backlog, stage, verify

_JOB = {"work": "nothing", "seconds": 6}

_OVERHEAD = Row(
    "overhead",
    "Scraped four times a second, and traced, beside neither",
    backlog(500_000),
    [
        Contender("scraped", "benchmarks.telemetry.observed:scraped", _JOB),
        Contender("unobserved", CONSUME, _JOB),
        Contender("traced", "benchmarks.telemetry.observed:traced", {**_JOB, "seconds": 3}),
    ],
    [Target("scraped", "unobserved", at_least=0.9), Target("traced", "unobserved")],
    stage,
    verify,
)

_HEARTBEATS = Row(
    "heartbeats",
    "Writing heartbeats and following orders, as by default, beside neither",
    backlog(1_500_000),
    [
        Contender("with", CONSUME, {**_JOB, "seconds": 20}),
        Contender("without", "benchmarks.telemetry.observed:without_heartbeats", {**_JOB, "seconds": 20}),
    ],
    [Target("with", "without", at_least=0.99)],
    stage,
    verify,
)

SUITE = Suite([_OVERHEAD, _HEARTBEATS], packages=["opentelemetry-sdk", "prometheus-client"])
