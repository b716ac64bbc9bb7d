"""Failure headers, as Spring Kafka writes and reads them."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive.brokers.kafka.headers import Birth, Trail, failure_headers
from redrive.brokers.records import Failure, Origin, Tries

BIRTH = Birth("orders", 3, 258, 1_700_000_000_000, "CreateTime", "billing")
FAILURE = Failure("a.Error", "no", "b.Cause", "Traceback", Tries(4, (1, 1), 1), 1_700_000_001.0, 10, 1_700_000_011.0)


def written(own=(), failure=FAILURE, birth=BIRTH, route="retry"):
    return list(next(failure_headers(own, birth, route, failure, replayed=False)))


def hours_ahead(hours):
    return round((time.time() + hours * 3600) * 1000)


def test_the_bytes_are_springs():
    assert written([("own", b"1")])[:-1] == [
        ("own", b"1"),
        ("kafka_exception-fqcn", b"a.Error"),
        ("kafka_exception-cause-fqcn", b"b.Cause"),
        ("kafka_exception-message", b"no"),
        ("kafka_exception-stacktrace", b"Traceback"),
        ("kafka_original-topic", b"orders"),
        ("kafka_original-partition", bytes.fromhex("00000003")),
        ("kafka_original-offset", bytes.fromhex("0000000000000102")),
        ("kafka_original-timestamp", bytes.fromhex("0000018bcfe56800")),
        ("kafka_original-timestamp-type", b"CreateTime"),
        ("kafka_dlt-original-consumer-group", b"billing"),
        ("retry_topic-original-timestamp", bytes.fromhex("018bcfe56800")),
        ("retry_topic-attempts", bytes.fromhex("00000004")),
        ("retry_topic-backoff-timestamp", bytes.fromhex("018bcfe592f8")),
    ]


def test_what_is_written_is_read_back():
    own = [("a", None), ("a", b"\xff"), ("retry_topic-attempts", b"mine"), ("redrive-kept-x", b"")]
    trail = Trail(written(own))
    assert (trail.headers, trail.tries, trail.due, trail.birth) == (own, FAILURE.tries, FAILURE.due, BIRTH)
    assert not trail.replayed


def test_the_size_is_bounded_and_does_not_grow():
    huge = Failure("é" * 999, "é" * 9999, "é" * 999, "é" * 50_000, Tries(1, (1,)), 1e9, 1, 1e9)
    headers = first = written(failure=huge, birth=Birth("t" * 999, 0, 0, 1, "x" * 99, "g" * 999))
    for _ in range(5):
        trail = Trail(headers)
        headers = written(trail.headers, huge, trail.birth)
    assert headers == first
    assert sum(len(name) + len(value) for name, value in headers) < 7000


@pytest.mark.parametrize(
    ("value", "inherited"),
    [(b"\0\0\0\3", 2), (b"\xc8", 199), (b"\0\3", 0), (b"\0\0\0\0", 0), (b"\xff\xff\xff\xff", 0), (b"\0\0\x80\0", 0)],
)
def test_springs_last_count_is_inherited(value, inherited):
    trail = Trail([("retry_topic-attempts", b"\0\0\0\2"), ("retry_topic-attempts", value)])
    assert trail.tries == Tries(inherited, (), inherited)


def test_tries_that_spring_made_after_ours_are_added():
    due = hours_ahead(1)
    appended = [("retry_topic-attempts", b"\0\0\0\6"), ("retry_topic-backoff-timestamp", due.to_bytes(6))]
    trail = Trail(written() + appended)
    assert (trail.tries, trail.due) == (Tries(6, (1, 1), 3), due / 1000)


def test_only_our_own_due_time_may_be_over_a_day_ahead():
    ours = written(failure=Failure("", "", "", "", Tries(), 0.0, 0, hours_ahead(48) // 1000))
    assert Trail(ours).due > time.time() + 47 * 3600
    assert Trail([*ours, ("retry_topic-backoff-timestamp", hours_ahead(25).to_bytes(6))]).due == 0


def test_the_plain_dead_letter_family_is_read():
    trail = Trail(
        [
            ("kafka_dlt-original-topic", b"first"),
            ("kafka_dlt-original-offset", (9).to_bytes(8)),
            ("kafka_dlt-original-topic", b"second"),
            ("kafka_dlt-key-exception-fqcn", b"java.Bad"),
        ]
    )
    assert (trail.headers, trail.failure.error_type, trail.origin("")) == ([], "java.Bad", Origin("first", None, 9))


def test_a_newer_header_falls_back_on_springs():
    trail = Trail([*written()[:-1], ("redrive-failure", b'{"v":2,"tries":"changed"}')])
    assert trail.newer and trail.tries == Tries(3, (), 3)


NUMBERS = st.integers(-(2**65), 2**65)
NOTES = st.builds(b'{"v":1,"tries":[%d,[%d]],"at":%d,"due":%d}'.__mod__, st.tuples(*[NUMBERS] * 4))


@given(st.lists(st.tuples(st.sampled_from([name for name, _ in written()]), st.none() | st.binary(max_size=9) | NOTES)))
def test_garbage_never_crashes_or_holds_a_message_for_ever(headers):
    trail = Trail(headers)
    assert 0 <= trail.tries.climbed(0) < 2**32
    assert trail.due < 2**38
    again = Trail(written(trail.headers, trail.failure, trail.birth or BIRTH, "error"))
    assert (again.tries, again.headers) == (trail.tries, [])
