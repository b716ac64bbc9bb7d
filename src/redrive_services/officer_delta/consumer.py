"""The handler, and what its failures mean."""

from collections.abc import Awaitable, Callable

from redrive import (
    App,
    DeadLetter,
    Invalid,
    Message,
    Pause,
    Policy,
    Retry,
    RetryLater,
    Rule,
    Skip,
    Status,
    Unavailable,
)
from redrive_services.officer_delta.appointments import REFUSALS
from redrive_services.officer_delta.calls import Call, calls_for, company_of
from redrive_services.officer_delta.delta import CODEC, Envelope
from redrive_services.officer_delta.logs import RecordLog
from redrive_services.officer_delta.settings import Settings


def policy_for(settings: Settings) -> Policy:
    """Returns the original's retry policy, with a pause for outages if that is switched on."""
    retries, delay = settings.tries - 1, settings.delay
    outage = Rule((Unavailable, Status(401, 403)), Pause(), Retry(max(retries, 1), delay), DeadLetter())
    return Policy(
        Rule(Status(*REFUSALS), Invalid()),
        *([outage] if settings.pause_on_outage else []),
        Rule(Exception, RetryLater(retries, delay), DeadLetter()),
    )


def add_consumer(app: App, settings: Settings, send: Callable[[Call], Awaitable[None]]) -> None:
    """Registers the handler, which makes each delta's calls through `send`."""
    topic = settings.topic

    @app.consumer(
        topic,
        codec=CODEC,
        policy=policy_for(settings),
        concurrency=settings.concurrency,
        # Records have no key. Where one can overtake another, those of one company still may not.
        order=company_of if settings.concurrency > 1 or settings.pause_on_outage else "partition",
        park_for=0,  # As in the original, later deltas go on past a dead letter. The API orders them by `delta_at`.
        # The original routes each delta by its own outcome, and a long run of 409s is normal after a replay.
        brake=None,
        # Each call has a time limit, and a delta may list any number of officers.
        timeout=None,
        retry=f"{topic}-retry",
        retry_group=f"{settings.group}-retry",
        invalid=f"{topic}-invalid",
        error=f"{topic}-error",
    )
    async def process(envelope: Envelope, message: Message) -> None:
        called = False
        with RecordLog(envelope, message, settings) as log:
            for call in calls_for(envelope, log.context):
                log.info(f"{call.method} {call.path}")
                await send(call)
                called = True
        if not called:
            raise Skip  # A delta with no calls says nothing about the API, so it must not end a pause.
