"""The crash journal, apart from any broker."""

from contextlib import suppress

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from redrive import ConfigError
from redrive.brokers.port import Entry, Log, TransportSettings
from redrive.brokers.records import Delivery, History, Shard, Tries
from redrive.brokers.shared.crash_counter import CrashCounter
from redrive.brokers.shared.crash_journal import Journal, Mark
from redrive.brokers.shared.history import restore
from redrive.clock import Clock
from redrive.telemetry.health import Health

SETTINGS, LOG = TransportSettings("", {}, Health(), Clock()), Log("orders.g", "journal", "orders")

leaves = st.none() | st.booleans() | st.integers(-5, 5) | st.binary(max_size=8)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.binary(max_size=8), inner))
lookalikes = st.lists(values, max_size=4).map(lambda items: msgspec.msgpack.encode([1, *items]))


@given(st.binary() | lookalikes)
def test_anything_in_the_log_is_read_or_passed_over(data):
    journal = Journal(None, LOG, SETTINGS)
    with suppress(ConfigError):  # It claims a newer format.
        journal.apply([Entry(1, data), Entry(2, msgspec.msgpack.encode([1, -1, 1, {b"id": [1, 2, 3]}]))])
        assert journal.marks[b"id"] == Mark(1, 2, 3)


async def test_a_message_that_was_stuck_comes_back_as_a_suspect_with_no_crash():
    journal, shard = Journal(None, LOG, SETTINGS), Shard("orders")
    counter = CrashCounter(journal, lambda delivery: delivery.body, SETTINGS)
    counter.annotate(Delivery(shard, 1, None, b"body", (), 0, tries=Tries(stuck=2)))
    again = Delivery(shard, 2, None, b"body", (), 0)
    await counter.examine([(again, history := History())])
    restore(again, history)
    assert (again.suspect, again.tries) == (True, Tries(stuck=2))
