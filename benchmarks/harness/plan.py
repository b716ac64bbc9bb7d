"""Suites, rows, contenders and targets: what is to be measured."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.harness.meter import Measurement

Job = dict[str, Any]
"""A run's settings, as JSON. The harness adds `run`, a name that no other run has, and reads three keys:

`count`: how many operations there are to do. `seconds` (default 5): when to stop short of that.
`warmup` (default 0): how many seconds after the first operation the clock starts.
"""
Figures = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True)
class Contender:
    """`entry` is "module:function". A fresh process calls `function(job, meter)`, on uvloop if it is async.

    `options` are laid over the row's job.
    """

    name: str
    entry: str
    options: Job = field(default_factory=dict)
    # Another checkout of redrive, with its environment in `.venv`, whose code is run in place of this one's.
    checkout: Path | None = None
    # A package that cannot be installed beside redrive. It gets a folder of its own, which the process looks in first.
    requirement: str | None = None


@dataclass(frozen=True)
class Target:
    """Bounds `subject`'s figure, divided by `against` (another contender's, or a number) if that is given.

    Where `against` is a tuple of contenders, the one with the highest rate is taken.
    `figure` is "rate", "cpu_us", "peak_mb" or a name passed to `Meter.note`. With no bound, the ratio is only shown.
    `allowance` is first taken off the subject's figure. The bound is waived where both figures are within a fifth of
    `ceiling`, a third contender's or a number: neither can then do much better.
    """

    subject: str
    against: str | tuple[str, ...] | float | None = None
    at_least: float | None = None
    at_most: float | None = None
    figure: str = "rate"
    allowance: float = 0
    ceiling: str | float | None = None

    def against_quickest(self, figures: Figures) -> "Target":
        """Names the quickest of a tuple. With one of them missing it names nobody, and the target has no value."""
        if isinstance(self.against, tuple) and all(name in figures for name in self.against):
            return replace(self, against=max(self.against, key=lambda name: figures[name]["rate"]))
        return self

    def value(self, figures: Figures) -> float | None:
        """None if a contender that it needs has no figure."""
        own, other = self._find(self.subject, figures), self._find(self.against, figures)
        if own is None or self.against is None:
            return own
        return (own - self.allowance) / other if other else None

    def is_met_by(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)

    def is_waived(self, figures: Figures) -> bool:
        ceiling = self._find(self.ceiling, figures)
        both = [self._find(name, figures) or 0 for name in (self.subject, self.against)]
        return ceiling is not None and min(both) >= 0.8 * ceiling

    def _find(self, name: str | tuple[str, ...] | float | None, figures: Figures) -> float | None:
        return figures.get(name, {}).get(self.figure) if isinstance(name, str | tuple) else name


@dataclass(frozen=True)
class Row:
    """One piece of work that each contender does in turn.

    `prepare(quick)` is open for the whole row, and yields the job. It stays open for the next row if that has the same
    one. `stage(job)` is open for one run, for data that a run uses up; it may add to the job.
    `verify(job, measurement)` raises if the run's work is not all there; it may add figures.
    """

    name: str
    title: str
    prepare: Callable[[bool], AbstractContextManager[Job]]
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    stage: Callable[[Job], AbstractContextManager[object]] = nullcontext
    verify: Callable[[Job, Measurement], None] | None = None
    servers: Sequence[str] = ()

    def beside(self, checkout: Path) -> "Row":
        """The same row, with each contender also run from that checkout. It may be at most 5% slower here."""
        twins = [replace(one, name=f"{one.name} in {checkout.name}", checkout=checkout) for one in self.contenders]
        pairs = list(zip(self.contenders, twins, strict=True))
        targets = [Target(ours.name, twin.name, at_least=0.95) for ours, twin in pairs]
        return replace(self, contenders=[one for pair in pairs for one in pair], targets=[*self.targets, *targets])

    def among(self, names: Collection[str]) -> "Row":
        return replace(self, contenders=[one for one in self.contenders if one.name in names])


@dataclass(frozen=True)
class Suite:
    """`servers` are names that `tools.servers` knows; a row may add its own. `packages` have their versions shown."""

    rows: Sequence[Row]
    servers: Sequence[str] = ()
    packages: Sequence[str] = ()
