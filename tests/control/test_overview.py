from types import SimpleNamespace

from redrive.control.outcome import outcome_of
from redrive.control.protocol import Gathered, Request


def test_a_refusal_that_every_worker_gives_is_told_once():
    answer = SimpleNamespace(done=[], recognised=[], refused=["orders.billing is paused"])
    assert outcome_of(Request("retry_now"), Gathered([answer, answer])).failed == ["orders.billing is paused"]
