"""How the rows name their contenders. `times` is the warm-up and then the time measured, in seconds."""

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.harness import Contender, Job, Target

_HERE = "benchmarks.contest"


def python(name: str, entry: str, times: tuple[float, float], **settings: object) -> Contender:
    job = _job(name, times) | settings
    if "processes" in job:
        return Contender(name, f"{_HERE}.processes:python", job | {"member": f"{_HERE}.{entry}"})
    return Contender(name, f"{_HERE}.{entry}", job)


def java(name: str, main: str, times: tuple[float, float], heap: int, collector: str, **settings: object) -> Contender:
    """`heap` is in MiB: about the least that keeps its best rate."""
    job = _job(name, times) | {"main": main, "heap": heap, "collector": collector, "java": settings}
    return Contender(name, f"{_HERE}.processes:java", job)


def doing(work: str, contenders: Sequence[Contender]) -> list[Contender]:
    return [replace(one, options=one.options | {"work": work}) for one in contenders]


def targets(ours: str, contenders: Sequence[Contender], strongest: Sequence[str]) -> list[Target]:
    """Twice the rate of every peer that keeps key order, in less memory than the strongest."""
    peers = [one for one in contenders if not one.name.startswith("redrive")]
    return [
        *(Target(ours, peer.name, at_least=2 if peer.options["ordered"] else None) for peer in peers),
        *(Target(ours, name, at_most=1, figure="peak_mb") for name in strongest),
    ]


def _job(name: str, times: tuple[float, float]) -> Job:
    return {"warmup": times[0], "seconds": times[1], "ordered": not name.endswith("-unordered")}
