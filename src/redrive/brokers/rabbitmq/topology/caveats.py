"""The promises that a choice of queue or option gives up, for start-up to say."""

from collections.abc import Iterator

from redrive.brokers.rabbitmq.settings import Options
from redrive.brokers.rabbitmq.topology.layout import Layout
from redrive.brokers.rabbitmq.topology.specs import CONSUMER_TIMEOUT, DEAD_LETTER_EXCHANGE


def option_caveats(options: Options) -> Iterator[str]:
    """A sentence for each option that trades safety for speed."""
    if not options.confirm:
        yield "confirm=false: a publish returns before RabbitMQ has the message, which may be lost with no error."
    if not options.persistent:
        yield "persistent=false: a classic queue loses its messages when RabbitMQ restarts."


def source_caveats(layout: Layout, options: Options) -> Iterator[str]:
    """A sentence for each promise that the source's type or arguments give up."""
    requested, name, kind = layout.requested, layout.source.name, layout.source.type
    if options.partitions and not layout.partitions and layout.subscription.order != "none":
        yield f"{name} has no partitions, since only a topic or an exchange that is read in key order can have them."
    if requested.auto_ack:
        yield f"{name} has auto_ack=True: a stop or a crash loses every message that was delivered and not finished."
    if requested.exclusive:
        yield f"{name} is exclusive: it goes, with its messages, whenever this process loses its connection."
    elif not requested.durable:
        yield f"{name} is transient: it goes, with its messages, when RabbitMQ restarts."
    elif kind == "classic":
        yield f"{name} is a classic queue: it is on one node, and its messages are only as safe as that node's disk."
    if kind == "stream":
        yield (
            f"{name} is a stream: one process of the group reads it at a time, retention removes messages whether "
            "read or not, RabbitMQ confirms them before they reach the disk, and it drops table and array headers."
        )
    else:
        yield from _argument_caveats(layout)


def _argument_caveats(layout: Layout) -> Iterator[str]:
    name, arguments = layout.source.name, layout.source.arguments or {}
    if layout.subscription.parks and not layout.has_one_consumer:
        yield (
            f"{name} is not known to have a single active consumer. To keep keys in order, one process of this group "
            "consumes it and the others stand by; any other program that consumes it can still overtake them. For "
            "competing consumers, give order=None or park_for=0."
        )
    elif layout.subscription.order != "none" and not layout.has_one_consumer:
        yield (
            f"{name} is not known to have a single active consumer: keys keep their order in one process only. If "
            f"the queue {layout.lot.name} exists, the other processes stand by until it is deleted."
        )
    if CONSUMER_TIMEOUT not in arguments:
        yield (
            f"{name} may have RabbitMQ's consumer time-out (30 min by default): a longer pause or backoff makes it "
            "deliver again all that this process holds."
        )
    if layout.source.type != "classic" and "x-delivery-limit" not in arguments:
        yield (
            f"If {name} is a quorum queue, its delivery limit (20 by default) counts every restart, and then "
            "dead-letters or drops the message. Raise it with a policy."
        )
    if "x-message-ttl" in arguments:
        end = "is dead-lettered" if DEAD_LETTER_EXCHANGE in arguments else "may be dropped"
        yield f"{name} has a TTL: a message that waits longer {end} without being handled."
    bounded = "x-max-length" in arguments or "x-max-length-bytes" in arguments
    if bounded and arguments.get("x-overflow", "drop-head") == "drop-head":
        yield f"{name} removes its oldest messages when full. Set x-overflow to reject-publish to refuse new ones."
    if layout.rejects:
        yield (
            f"{name} dead-letters by reject: RabbitMQ does not confirm the move, and the letter carries no cause. "
            "Name error= and invalid= for confirmed copies with their cause."
        )
