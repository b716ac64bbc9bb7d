"""The two queues through which cases and UACs arrive."""

import logging
from typing import Any

from redrive import App, BadMessage, DeadLetter, Pause, Policy, Rule, Skip, Unavailable
from redrive.outbox import Contention
from redrive.rabbitmq import Exchange, Queue
from redrive_services.respondent_data.backend import Backend
from redrive_services.respondent_data.domain.events import EXCHANGE
from redrive_services.respondent_data.domain.model import KEY_RULE, is_key
from redrive_services.respondent_data.envelopes import CaseEvent, Envelopes, UacEvent
from redrive_services.respondent_data.settings import InboundSettings

logger = logging.getLogger("redrive.services")

CASE_KEY, UAC_KEY = "event.case.update", "event.uac.update"
# The platform once sent cases with this key, and the original's manual test still does.
_OLD_CASE_KEY = "event.case.lifecycle"
_DEAD_LETTERS = "events.deadletter.exchange"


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
    # As in the original, a record's later events go on past its dead letter.
    shared: dict[str, Any] = {
        "policy": policy,
        "concurrency": settings.concurrency,
        "codec": Envelopes(),
        "park_for": 0,
    }

    cases, uacs = queue(settings.case_queue, CASE_KEY, _OLD_CASE_KEY), queue(settings.uac_queue, UAC_KEY)

    @app.consumer(cases, order=lambda it: it.payload.collection_case.id, **shared)
    async def store_case(update: CaseEvent) -> None:
        case = update.payload.collection_case
        _check_key(case.id, "id")
        await backend.write(backend.store.put_case, case, update.event.time())

    @app.consumer(uacs, order=lambda it: it.payload.uac.uac_hash, **shared)
    async def store_uac(update: UacEvent) -> None:
        uac = update.payload.uac
        if prefix := settings.dropped_prefix(uac.questionnaire_id):
            # The hash opens a respondent's address and the whole id names their form, so neither is logged.
            logger.info(
                "Dropped a UAC whose questionnaire id starts with %s, a prefix in QUEUECONFIG_QIDFILTERPREFIXES", prefix
            )
            raise Skip
        _check_key(uac.uac_hash, "uacHash")
        uac.case_id = uac.case_id or None
        if uac.case_id:
            _check_key(uac.case_id, "caseId")
        await backend.write(backend.store.put_uac, uac, update.event.time())


def _check_key(text: str, name: str) -> None:
    if not is_key(text):
        raise BadMessage(f"`{name}` cannot be a document's id: it needs {KEY_RULE}.")
