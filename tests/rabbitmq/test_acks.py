"""Acknowledgements against a model of the broker, which closes the channel on a tag that it does not hold."""

from hypothesis import given
from hypothesis import strategies as st
from pika import spec
from pika.frame import decode_frame

from redrive.brokers.rabbitmq.acks import Acks
from redrive.brokers.rabbitmq.wire.frames import ack

TAGS = range(1, 13)


@given(
    st.permutations(TAGS),
    st.lists(st.sampled_from([None, 0, 0.1, 1]), min_size=len(TAGS), max_size=len(TAGS)),
    st.sets(st.sampled_from(TAGS), max_size=2),
    st.integers(1, 24),
)
def test_each_finished_tag_is_settled_once_and_never_before_an_earlier_one_of_its_key(order, waits, rejects, prefetch):
    acks, unfinished, held, now = Acks(1, prefetch, set()), set(TAGS), set(TAGS), 0
    acks._to_reject |= rejects
    for tag, wait in zip(order, waits, strict=True):
        unfinished.remove(tag)
        acks.finished.append(tag)
        if wait is None and unfinished:
            continue
        now += wait or 0
        data = acks.due(sorted(unfinished), now, everything=not unfinished)
        while data:
            size, frame = decode_frame(data)
            data, method = data[size:], frame.method
            assert method.delivery_tag in held
            multiple = getattr(method, "multiple", False)
            covered = {found for found in held if found <= method.delivery_tag} if multiple else {method.delivery_tag}
            held -= covered
            assert not covered & unfinished
            assert all((found in rejects) == isinstance(method, spec.Basic.Reject) for found in covered)
            # Any lower tag that finished earlier could have the same key.
            assert not any(low in held for found in covered for low in order[: order.index(found)] if low < found)
    assert not held


def singly(tags):
    return b"".join(ack(1, tag) for tag in tags)


def test_a_single_acknowledgement_never_has_a_finished_message_in_its_way():
    """RabbitMQ walks past each of them, every time."""
    acks = Acks(1, 200, set())
    acks.finished += [5, 3]
    assert acks.due([1, 2, 4, 6, 7], 0) == b""
    acks.finished += [6, 2]
    assert acks.due([1, 4, 7], 0.2) == b""
    assert acks.due([1, 4, 7], 0.3) == singly([2, 3, 5])
    acks.finished += [4]
    assert acks.due([1, 7], 0.36) == singly([4])
    acks.finished += [1, 7]
    assert acks.due([], 0.37) == ack(1, 7, multiple=True)


def test_only_so_many_wait_for_a_gap_to_close():
    acks = Acks(1, 6, set())
    acks.finished += [4, 3, 2]
    assert acks.due([1], 0) == singly([2])


def test_single_acknowledgements_go_in_bursts():
    acks, bursts = Acks(1, 10_000, set()), []
    for number in range(200):
        acks.finished.append(number + 2)
        bursts.append(acks.due([1], number / 200))
    assert 10 <= sum(map(bool, bursts)) <= 15
    assert acks.waiting[0] > 140  # Nothing that finished over 0.3 s ago is left.


def test_they_wait_longer_only_behind_very_many_and_never_over_two_seconds():
    acks, gaps = Acks(1, 10_000, set()), range(1, 1001)
    acks.finished += range(1001, 2001)
    assert acks.due(gaps, 0) == b""
    assert acks.due(gaps, 0.3) == singly(range(1001, 1201))
    assert acks.due(gaps, 2) == singly(range(1201, 2001))


def test_a_prefetch_that_is_nearly_all_unfinished_keeps_no_finished_message_waiting():
    acks, gaps = Acks(1, 10_000, set()), range(1, 9001)
    for now, tags in ((0, range(9001, 9500)), (0.005, range(9500, 9999))):
        acks.finished += tags
        assert acks.due(gaps, now) == singly(tags)
