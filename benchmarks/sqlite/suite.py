"""One consumer process on one file, with `synchronous=FULL`."""

from benchmarks.harness import Contender, Row, Suite, Target
from benchmarks.harness.rows import CEILING, CONSUME, WAITING, own_rows
from benchmarks.sqlite.files import backlog, stage, verify

_NOTHING = Row(
    "nothing",
    "A typed handler that does nothing",
    backlog(500_000),
    [
        Contender("redrive", CONSUME, {"work": "nothing", "seconds": 15}),
        Contender("commit-each", "benchmarks.sqlite.bare:consume", {"work": "nothing", "seconds": 3}),
    ],
    [Target("redrive", "commit-each", at_least=5)],
    stage,
    verify,
)

_TEN_MS = Row(
    "10ms",
    "A 10 ms async handler, at most 256 at a time",
    backlog(300_000),
    [Contender("redrive", CONSUME, WAITING)],
    [Target("redrive", CEILING, at_least=0.9)],
    stage,
    verify,
)

SUITE = Suite([_NOTHING, _TEN_MS, *own_rows(_NOTHING, backlog, short=200_000)], packages=["msgspec"])
