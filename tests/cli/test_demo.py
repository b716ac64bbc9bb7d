import re
from functools import partialmethod

import pytest

from redrive import App
from redrive.brokers.records import UNTRIED, Failure, Letter, Origin
from redrive.cli.commands.demo.ledger import build_ledger
from redrive.cli.commands.demo.payments import Payments
from redrive.cli.commands.demo.shop import Sent

SENT = [Sent(1, b"a", b"1", True), Sent(2, b"a", b"2", True), Sent(3, b"b", b"3", False)]


def letter(key, body):
    return Letter("id", "error", key, body, (), Failure("", "", "", "", UNTRIED, None), Origin("orders"))


def test_the_demo_balances_on_each_broker(shell, any_broker, monkeypatch):
    if any_broker == "sqlite":
        monkeypatch.delenv("REDRIVE_BROKER")
    monkeypatch.setenv("TMPDIR", str(shell.folder))
    result = shell.run("demo")
    assert (result.returncode, result.stderr) == (0, "")
    assert "2,000 published = 1,988 handled + 12 invalid + 0 dead-lettered" in result.stdout
    assert re.search(r"customer-\d+ has [1-9]\d* orders? parked behind dead-lettered order", result.stdout)
    assert re.search(r"^replayed +[1-6] .*\ncaught up +[1-9]", result.stdout, re.MULTILINE)
    assert "Payments goes down" in result.stdout
    assert "\x1b" not in result.stdout
    assert {path.name for path in shell.folder.rglob("*")} == {"stderr"}


def test_a_lost_order_fails_the_demo_and_leaves_no_trace_in_the_next(call, monkeypatch):
    monkeypatch.setattr("redrive.cli.commands.demo._ORDERS", 170)
    charge = Payments.charge
    with monkeypatch.context() as patch:

        async def forgetful(self, order):
            if order != 7:
                await charge(self, order)

        patch.setattr(Payments, "charge", forgetful)
        result = call("demo")
    assert (result.returncode, result.stderr) == (1, "Error: The ledger does not balance.\n")
    assert re.search(r"^lost +1 *$", result.stdout, re.MULTILINE)
    assert "170 published = 169 handled + 1 invalid + 0 dead-lettered" in call("demo").stdout


def test_the_demo_fails_if_a_customer_does_not_wait_behind_its_bad_order(call, monkeypatch):
    monkeypatch.setattr("redrive.cli.commands.demo._ORDERS", 320)
    monkeypatch.setattr("redrive.cli.commands.demo.shop._CUSTOMERS", 8)
    monkeypatch.setattr("redrive.cli.commands.demo.shop._FOREIGN_EVERY", 50)
    monkeypatch.setattr(App, "consumer", partialmethod(App.consumer, park_for=0))
    result = call("demo")
    assert result.returncode == 1
    assert re.search(r"^caught up +0 .*\nlost +0 *\nout of order +[1-6] *$", result.stdout, re.MULTILINE)


@pytest.mark.parametrize(
    ("charged", "letters", "fault"),
    [
        ([2, 1], [letter(b"b", b"3")], "out_of_order"),
        ([1, 2], [letter(b"b", b"3 ")], "lost"),
        ([1], [letter(b"a", b"2"), letter(b"b", b"3")], "wrongly_set_aside"),
    ],
)
def test_the_ledger_finds_each_fault(charged, letters, fault):
    ledger = build_ledger(SENT, charged, letters)
    assert (getattr(ledger, fault), ledger.balances) == (1, False)


def test_a_repeat_is_counted_and_allowed():
    ledger = build_ledger(SENT, [1, 2, 1, 2], [letter(b"b", b"3")])
    assert (ledger.repeated, ledger.balances) == (2, True)
