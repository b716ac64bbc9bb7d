"""Companies House's officer delta processor: officer changes in from Kafka, calls to the appointments API out."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from litestar import get

from redrive import App, Service, ServiceOptions
from redrive.deadletters import DeadLetters, Filter
from redrive_services.common.web import web_app
from redrive_services.officer_delta.appointments import Appointments
from redrive_services.officer_delta.consumer import add_consumer
from redrive_services.officer_delta.logs import NAMESPACE, logger, logging_set_up
from redrive_services.officer_delta.settings import read_settings


@get(f"/{NAMESPACE}/healthcheck")
async def _healthcheck() -> dict[str, str]:
    """Says that the process is up. It checks neither Kafka nor the API."""
    return {"status": "UP"}


async def _replay_errors(app: App) -> None:
    """Moves what is now on the error topic to the retry topic. What fails again stays until the next start."""
    assert app.runtime
    letters = DeadLetters(app.runtime.broker, app.consumers)
    # A trial batch would wait for consumers, which start only after this.
    replay = await letters.replay(Filter(kind="error"), by="IS_ERROR_QUEUE_CONSUMER", trial=0)
    logger.info("Records replayed from the error topic: %d", replay.done, extra={"request_id": "uninitialised"})


def service(options: ServiceOptions) -> Service:
    """Builds the service from the environment."""
    settings = read_settings(os.environ)
    api = Appointments(settings)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        async with logging_set_up(settings), api.connected():
            if settings.replays_errors:
                await _replay_errors(app)
            yield

    app = App(settings.group, lifespan=lifespan)
    add_consumer(app, settings, api.send)
    web = web_app("Officer delta", [_healthcheck], error_body=lambda status, text, _: {"status": status, "error": text})
    return Service(app, broker=settings.broker, web=web, http=settings.http, web_needs_broker=False)
