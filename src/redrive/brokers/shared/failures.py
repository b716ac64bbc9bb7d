"""Makes the failure records that copies carry, and says what the record on a dead letter means."""

from collections.abc import Iterator

from msgspec.structs import replace

from redrive.brokers.records import (
    Delivery,
    Failure,
    FailureRecord,
    Letter,
    LetterContent,
    Origin,
    RawLetter,
    Route,
    Tries,
    no_failure,
)
from redrive.brokers.subscription import Subscription, name_of

_BRIEF_MESSAGE_BYTES = 128


def records_for(
    subscription: Subscription, delivery: Delivery, route: Route, failure: Failure
) -> Iterator[FailureRecord]:
    """The record for a failed message's copy, and then ever smaller ones, for a copy that is too large with it."""
    origin = delivery.origin or Origin(delivery.shard.source, delivery.shard.partition, delivery.position)
    record = FailureRecord(route, failure, origin, delivery.replayed, subscription.consumer)
    yield record
    brief = failure.error_message.encode()[:_BRIEF_MESSAGE_BYTES].decode(errors="ignore")
    yield replace(record, failure=replace(failure, error_message=brief, traceback=""))
    record = replace(record, failure=replace(failure, error_message="", traceback=""))
    yield replace(record, detail="counts")
    # A retry without its counts would go round for ever.
    if route != "retry":
        yield replace(record, detail="none")


def replay_record(subscription: Subscription, ticket: int) -> FailureRecord:
    """The record for a replayed letter, which begins its ladder again."""
    return FailureRecord("retry", no_failure(ticket), None, True, subscription.consumer)


def belongs_to(subscription: Subscription, record: FailureRecord | None) -> bool:
    """Whether a letter at a shared destination is this consumer's. One that does not say is everyone's."""
    if record and record.consumer:
        return record.consumer == subscription.consumer
    if record and record.origin:
        return record.origin.source in (subscription.name, name_of(subscription.destination("retry")))
    return True


def letter_from(subscription: Subscription, raw: RawLetter, content: LetterContent) -> Letter:
    """The letter as operators see it. Its destination and the broker's time stand in for what its record lacks."""
    message, record = content.message, content.record or FailureRecord(None, no_failure())
    kind = record.route if record.route == "invalid" or record.route == "error" else raw.kind
    failure = record.failure
    if failure.failed_at is None:
        failure = replace(failure, failed_at=content.stored_at)
    if record.route is None and failure.error_type and not failure.tries.failed:
        # Another client set it aside without counting its tries.
        failure = replace(failure, tries=Tries(1))
    origin = record.origin or Origin(subscription.name)
    return Letter(
        raw.id, kind, message.key, message.body, message.headers, failure, origin, content.message_id or origin.id
    )
