"""Failures that many messages share cost the healthy ones nothing, and each checker catches a broken engine."""

import pytest

from redrive.engine.brake import Brake
from redrive.engine.circuits import Circuits
from redrive.engine.concurrency import ConcurrencyLimit
from redrive.engine.lanes import Lanes
from redrive.engine.outages import Outages
from tests.simulation import incidents
from tests.simulation.incidents import Incident, Run, breaches


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(4), id="few"),
        pytest.param(range(4, 200), id="many", marks=[pytest.mark.soak, pytest.mark.timeout(900)]),
    ],
)
def test_promises_hold(seeds):
    assert not [breach for seed in seeds for breach in breaches(seed)]


def no_brake(patch):
    patch(Brake, "failed", lambda *_: None)
    patch(Brake, "defers_ending", lambda *_, **__: False)


def no_probes(patch):
    patch(Outages, "_allow_probe", lambda _: None)


def no_pause(patch):
    patch(Outages, "_probe_after", lambda self, _: self._allow_probe())


def no_lanes(patch):
    admit = Lanes.admit
    patch(Lanes, "admit", lambda self, deliveries, _: admit(self, deliveries, lambda _: None))


def one_tenant_pauses_all(patch):
    refused = Circuits.refused

    def refuse_and_halt(self, *arguments):
        refused(self, *arguments)
        self._scheduler._ready.limit_to(1)

    patch(Circuits, "refused", refuse_and_halt)


def no_stand_in_breaker(patch):
    patch(Circuits, "refusal", lambda *_: 0.0)


def no_concurrency_limit(patch):
    patch(ConcurrencyLimit, "note", lambda *_, **__: False)


@pytest.mark.parametrize(
    ("sabotage", "kind", "check"),
    [
        (no_brake, "bad release", incidents.only_bad_messages_are_dead_letters),
        (no_brake, "undecodable run", incidents.only_bad_messages_are_dead_letters),
        (no_probes, "outage", incidents.work_resumes_with_no_operator),
        (no_lanes, "tenant down", incidents.each_key_keeps_its_order),
        (one_tenant_pauses_all, "tenant down", incidents.healthy_messages_are_not_held_up),
        (no_pause, "outage", incidents.a_failing_dependency_is_spared),
        (no_stand_in_breaker, "tenant down", incidents.a_failing_dependency_is_spared),
        (no_concurrency_limit, "overload", incidents.a_failing_dependency_is_spared),
    ],
)
def test_a_checker_catches_a_broken_engine(monkeypatch, sabotage, kind, check):
    guard = "per" if kind == "tenant down" else None
    plan = [Incident(kind, 1, 9)]
    assert not list(check(Run(plan, guard=guard)))
    sabotage(monkeypatch.setattr)
    assert list(check(Run(plan, guard=guard)))
