"""Failure headers, as Spring Kafka writes and reads them."""

import time

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from redrive.brokers.kafka.commits import checkpoint
from redrive.brokers.kafka.headers import FailureHeaders, OriginalRecord, failure_headers
from redrive.brokers.records import Failure, FailureRecord, Origin, Tries

ORIGINAL = OriginalRecord("orders", 3, 258, 1_700_000_000_000, "CreateTime", "billing")
FAILURE = Failure("a.Error", "no", "b.Cause", "Traceback", Tries(4, (1, 1), 1), 1_700_000_001.0, 10, 1_700_000_011.0)


def written(own=(), failure=FAILURE, original=ORIGINAL, route="retry"):
    return list(failure_headers(own, original, FailureRecord(route, failure)))


def failure_in(headers):
    return FailureHeaders(headers).record(time.time()).failure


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
    failure = replace(FAILURE, tries=Tries(4, (1, 1), 1, 2, 2**62, (7, 2**32 - 1)), delay=0)
    headers = FailureHeaders(written(own, failure))
    assert (headers.own, headers.original) == (own, ORIGINAL)
    assert headers.record(time.time()) == FailureRecord("retry", failure, Origin("orders", 3, 258, 1_700_000_000))


def test_another_clients_origin_is_bounded_and_the_headers_do_not_grow():
    headers = first = written(original=OriginalRecord("t" * 9999, 0, 0, 1, "x" * 9999, "g" * 9999))
    for _ in range(5):
        read = FailureHeaders(headers)
        headers = written(read.own, FAILURE, read.original)
    assert headers == first
    assert sum(len(name) + len(value) for name, value in headers) < 1200


@pytest.mark.parametrize(
    ("value", "inherited"),
    [(b"\0\0\0\3", 2), (b"\xc8", 199), (b"\0\3", 0), (b"\0\0\0\0", 0), (b"\xff\xff\xff\xff", 0), (b"\0\0\x80\0", 0)],
)
def test_springs_last_count_is_inherited(value, inherited):
    failure = failure_in([("retry_topic-attempts", b"\0\0\0\2"), ("retry_topic-attempts", value)])
    assert failure.tries == Tries(inherited, (), inherited)


def test_tries_that_spring_made_after_ours_are_added():
    due = hours_ahead(1)
    appended = [("retry_topic-attempts", b"\0\0\0\6"), ("retry_topic-backoff-timestamp", due.to_bytes(6))]
    failure = failure_in(written() + appended)
    assert (failure.tries, failure.due) == (Tries(6, (1, 1), 3), due / 1000)


def test_only_our_own_due_time_may_be_over_a_day_ahead():
    ours = written(failure=Failure("", "", "", "", Tries(), 0.0, 0, hours_ahead(48) // 1000))
    assert failure_in(ours).due > time.time() + 47 * 3600
    assert failure_in([*ours, ("retry_topic-backoff-timestamp", hours_ahead(25).to_bytes(6))]).due == 0


def test_the_plain_dead_letter_family_is_read():
    headers = FailureHeaders(
        [
            ("kafka_dlt-original-topic", b"first"),
            ("kafka_dlt-original-offset", (9).to_bytes(8)),
            ("kafka_dlt-original-topic", b"second"),
            ("kafka_dlt-key-exception-fqcn", b"java.Bad"),
        ]
    )
    record = headers.record(time.time())
    assert (headers.own, record.failure.error_type, record.origin) == ([], "java.Bad", Origin("first", None, 9))


def test_a_newer_header_falls_back_on_springs():
    headers = [*written()[:-1], ("redrive-failure", b'{"v":2,"tries":"changed"}')]
    assert FailureHeaders(headers).newer and failure_in(headers).tries == Tries(3, (), 3)


NUMBERS = st.integers(0, 9) | st.integers(-(2**65), 2**65) | st.sampled_from([2**31, 2**64])
OURS = st.builds(b'{"v":1,"tries":[%d,[%d],0,0,%d,[%d]],"at":%d,"due":%d}'.__mod__, st.tuples(*[NUMBERS] * 6))
VALUES = st.none() | st.binary(max_size=9) | OURS


@given(st.lists(st.tuples(st.sampled_from([name for name, _ in written()]), VALUES)), OURS)
@example([], b'{"v":1,"tries":[1,[1],0,0,18446744073709551616]}')
@example([], b'{"v":1,"tries":[1,[1],0,0,0,[18446744073709551616]]}')
def test_garbage_never_crashes_or_holds_a_message_for_ever(garbage, ours):
    headers = FailureHeaders([("redrive-failure", ours), *garbage])
    failure = headers.record(time.time()).failure
    assert 0 <= failure.tries.climbed(0) < 2**32
    assert failure.due < 2**38
    again = written(headers.own, failure, headers.original or ORIGINAL, "error")
    assert (failure_in(again).tries, FailureHeaders(again).own) == (failure.tries, [])
    histories = {0: (failure.tries, False)}
    assert checkpoint.read(0, checkpoint.write(checkpoint.Checkpoint(0, 1, [0], histories))[0]).histories == histories
