"""Acknowledgements against a model of the broker, which closes the channel on a tag that it does not hold."""

from hypothesis import given
from hypothesis import strategies as st
from pika import spec
from pika.frame import decode_frame

from redrive.brokers.rabbitmq.consuming.acks import Acks
from redrive.brokers.rabbitmq.wire.frames import ack

TAGS = range(1, 13)


@given(
    st.permutations(TAGS),
    st.lists(st.sampled_from([None, 0, 0.1, 1]), min_size=len(TAGS), max_size=len(TAGS)),
    st.sets(st.sampled_from(TAGS), max_size=2),
    st.integers(0, 8),
)
def test_each_finished_tag_is_settled_once_and_never_before_an_earlier_one_of_its_key(order, waits, rejects, most):
    acks, unfinished, held, now = Acks(1, most), set(TAGS), set(TAGS), 0
    acks.to_reject |= rejects
    for tag, wait in zip(order, waits, strict=True):
        unfinished.remove(tag)
        acks.finished.append(tag)
        if wait is None and unfinished:
            continue
        now += wait or 0
        data = acks.due(min(unfinished, default=13), now, everything=not unfinished)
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


def test_a_single_acknowledgement_never_has_a_finished_message_in_its_way():
    """RabbitMQ walks past each of them, every time."""
    acks = Acks(1, 100)
    acks.finished += [5, 3]
    assert acks.due(1, 0) == b""
    acks.finished += [6, 2]
    assert acks.due(1, 0.2) == b""
    assert acks.due(1, 0.3) == b"".join(ack(1, tag) for tag in (2, 3, 5))
    acks.finished += [4]
    assert acks.due(1, 0.31) == ack(1, 4)
    acks.finished += [1, 7]
    assert acks.due(8, 0.32) == ack(1, 7, multiple=True)


def test_only_so_many_wait_for_a_gap_to_close():
    acks = Acks(1, 2)
    acks.finished += [4, 3, 2]
    assert acks.due(1, 0) == ack(1, 2)
