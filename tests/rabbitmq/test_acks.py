"""Acknowledgements against a model of the broker, which closes the channel on a tag that it does not hold."""

from hypothesis import given
from hypothesis import strategies as st
from pika import spec
from pika.frame import decode_frame

from redrive.brokers.rabbitmq.acks import Acks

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
