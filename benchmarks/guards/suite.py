from contextlib import nullcontext

from benchmarks.harness.plan import Contender, Row, Suite, Target

STACKS = {"redrive": "redrive", "pyresilience": "pyresilience", "tenacity stack": "tenacity"}
RATIOS = [Target("redrive", "pyresilience"), Target("redrive", "tenacity stack")]


def row(name, title, entry, targets=RATIOS, **job):
    def prepare(quick):
        return nullcontext({"seconds": 0.2 if quick else 1, "warmup": 0.05 if quick else 0.2, **job})

    contenders = [Contender(shown, f"benchmarks.guards.calls:{entry}", {"stack": key}) for shown, key in STACKS.items()]
    return Row(name, title, prepare, contenders, targets)


SUITE = Suite(
    [
        row(
            "async",
            "A successful async call through time-out, breaker, bulkhead and retry",
            "succeed",
            [Target("redrive", "pyresilience", at_least=3), Target("redrive", "tenacity stack", at_least=10)],
        ),
        row("sync", "A successful sync call through the same four, on another thread", "succeed_sync", timeout=5),
        row(
            "sync-no-timeout",
            "A successful sync call through breaker, bulkhead and retry",
            "succeed_sync",
            timeout=None,
        ),
        row("refused", "An async call that an open breaker refuses", "refuse"),
    ],
    packages=["pyresilience", "tenacity", "circuitbreaker"],
)
