"""The two queues through which cases and UACs arrive."""

import logging
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any

from redrive import App, BadMessage, Batch, BatchFailed, DeadLetter, Pause, Policy, Rule, Skip, Unavailable
from redrive.outbox import Contention
from redrive.rabbitmq import Exchange, Queue
from redrive_services.respondent_data.backend import Backend
from redrive_services.respondent_data.domain.events import EXCHANGE
from redrive_services.respondent_data.domain.model import KEY_RULE, Uac, is_key
from redrive_services.respondent_data.envelopes import CaseEvent, Envelopes, UacEvent
from redrive_services.respondent_data.settings import FirestoreProject, InboundSettings

logger = logging.getLogger("redrive.services")

CASE_KEY, UAC_KEY = "event.case.update", "event.uac.update"
# The platform once sent cases with this key, and the original's manual test still does.
_OLD_CASE_KEY = "event.case.lifecycle"
_DEAD_LETTERS = "events.deadletter.exchange"
_BATCH_SIZE = 256


def queue(name: str, routing_key: str, *other_keys: str) -> Queue:
    """Describes an inbound queue, with exactly the arguments that the platform declares it with."""
    return Queue(
        name,
        type="classic",
        bind=[Exchange(EXCHANGE, key) for key in (routing_key, *other_keys)],
        arguments={"x-dead-letter-exchange": _DEAD_LETTERS, "x-dead-letter-routing-key": routing_key},
        dead_letters=Queue(f"{name}.dlq", type="classic", bind=Exchange(_DEAD_LETTERS, routing_key, type="direct")),
    )


def add_consumers(app: App, settings: InboundSettings, backend: Backend) -> None:
    """Registers the handlers that store cases and UACs."""
    policy = Policy(
        Rule(Contention, settings.retry, DeadLetter()),
        Rule(Unavailable, Pause(), settings.retry, DeadLetter()),
        Rule(Exception, settings.retry, DeadLetter()),
    )
    # Firestore takes a transaction for each event, so a batch would only make them wait for each other.
    size = 1 if isinstance(backend.settings.store, FirestoreProject) else min(settings.concurrency, _BATCH_SIZE)
    # As in the original, a record's later events go on past its dead letter.
    shared: dict[str, Any] = {
        "policy": policy,
        # The original's setting is how many events are being stored at once.
        "batch": Batch(size, wait=0),
        "concurrency": settings.concurrency // size,
        "codec": Envelopes(),
        "park_for": 0,
    }

    cases, uacs = queue(settings.case_queue, CASE_KEY, _OLD_CASE_KEY), queue(settings.uac_queue, UAC_KEY)

    @app.consumer(cases, order=lambda it: it.payload.collection_case.id, **shared)
    async def store_cases(updates: list[CaseEvent]) -> None:
        cases = [(update.payload.collection_case, update.event.time()) for update in updates]
        for case, _ in cases:
            _check_key(case.id, "id")
        with _contention_fails_each(updates):
            await backend.write(backend.store.put_cases, cases)

    @app.consumer(uacs, order=lambda it: it.payload.uac.uac_hash, **shared)
    async def store_uacs(updates: list[UacEvent]) -> None:
        kept, dropped = [], {}
        for index, update in enumerate(updates):
            if prefix := settings.dropped_prefix(update.payload.uac.questionnaire_id):
                dropped[index] = prefix
            else:
                kept.append((_checked(update.payload.uac), update.event.time()))
        if kept:
            with _contention_fails_each(updates):
                await backend.write(backend.store.put_uacs, kept)
        for prefix in dropped.values():
            # The hash opens a respondent's address and the whole id names their form, so neither is logged.
            logger.info(
                "Dropped a UAC whose questionnaire id starts with %s, a prefix in QUEUECONFIG_QIDFILTERPREFIXES", prefix
            )
        if dropped:
            raise BatchFailed(dict.fromkeys(dropped, Skip()))


@contextmanager
def _contention_fails_each(updates: Sized) -> Iterator[None]:
    """No event is to blame for contention, and each part of a split batch would go through all the guard's waits."""
    try:
        yield
    except Contention as error:
        raise BatchFailed(dict.fromkeys(range(len(updates)), error)) from None


def _checked(uac: Uac) -> Uac:
    _check_key(uac.uac_hash, "uacHash")
    uac.case_id = uac.case_id or None
    if uac.case_id:
        _check_key(uac.case_id, "caseId")
    return uac


def _check_key(text: str, name: str) -> None:
    if not is_key(text):
        raise BadMessage(f"`{name}` cannot be a document's id: it needs {KEY_RULE}.")
