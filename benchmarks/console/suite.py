import json
import subprocess
import sys
from contextlib import contextmanager

from benchmarks.commands.suite import prepare
from benchmarks.deadletters.suite import filled
from benchmarks.harness import Contender, Row, Suite, Target

_BROKERS = {"sqlite": "SQLite", "kafka": "Kafka", "rabbitmq": "RabbitMQ"}
_SIZES = {"tenth": 100_000, "million": 1_000_000}
_MOST = {"first_ms": 2000, "search_first_ms": 2000, "open_while_reading_ms": 1000, "open_ms": 1000, "peak_mb": 300}


@contextmanager
def stage(job):
    """The letters are made in another process, since the console would be reported as large as this one."""
    job["size"] //= 10 if job["quick"] else 1
    job["letters"] = 0
    if job["kind"] == "rabbitmq":
        # One process parks up to 200,000 keys, so a million need a queue that several can share.
        job["query"] = "?partitions=8"
    with filled(job):
        fill = [sys.executable, "-m", "benchmarks.console.fill"]
        subprocess.run(fill, input=json.dumps(job), text=True, check=True)
        yield


def row(kind, title):
    return Row(
        kind,
        f"{title}: the console lists, searches, opens and discards 100,000 and 1,000,000 letters that hold keys",
        prepare,
        [
            Contender(name, "benchmarks.console.visit:visit", {"kind": kind, "size": size, "seconds": 1800})
            for name, size in _SIZES.items()
        ],
        [
            *(Target(name, at_most=most, figure=figure) for name in _SIZES for figure, most in _MOST.items()),
            Target("million", "tenth", at_most=1.3, figure="peak_mb"),
        ],
        stage,
        servers=[] if kind == "sqlite" else [kind],
    )


SUITE = Suite([row(kind, title) for kind, title in _BROKERS.items()])
