from contextlib import nullcontext

from benchmarks.harness.plan import Contender, Row, Suite, Target

STACKS = {
    "redrive": "redrive",
    "pyresilience": "pyresilience",
    "pyresilience by rate": "pyresilience_by_rate",
    "tenacity stack": "tenacity",
}


def row(name, title, entry, bare, times_pyresilience=2, times_tenacity=2, **job):
    """`bare` is the stack that does the work with no protection, which is its limit."""

    def prepare(quick):
        return nullcontext({"seconds": 0.1 if quick else 0.5, "warmup": 0.05 if quick else 0.1, **job})

    stacks = STACKS | {"bare": bare}
    contenders = [Contender(shown, f"benchmarks.guards.calls:{entry}", {"stack": key}) for shown, key in stacks.items()]
    targets = [
        Target("redrive", "pyresilience", at_least=times_pyresilience, ceiling="bare"),
        Target("redrive", "pyresilience by rate", at_least=times_pyresilience, ceiling="bare"),
        Target("redrive", "tenacity stack", at_least=times_tenacity, ceiling="bare"),
        Target("redrive", "bare"),
    ]
    return Row(name, title, prepare, contenders, targets)


SUITE = Suite(
    [
        row(
            "async",
            "A successful async call through time-out, breaker, bulkhead and retry",
            "succeed",
            "bare_call",
            times_pyresilience=3,
            times_tenacity=10,
        ),
        row(
            "sync",
            "A successful sync call through the same four, on another thread",
            "succeed_sync",
            "bare_hand_over",
            timeout=5,
        ),
        row(
            "sync-no-timeout",
            "A successful sync call through breaker, bulkhead and retry",
            "succeed_sync",
            "bare_call",
            timeout=None,
        ),
        row("refused", "An async call that an open breaker refuses", "refuse", "bare_raise"),
    ],
    packages=["pyresilience", "tenacity", "circuitbreaker"],
)
