"""The UK census's Respondent Data service: access codes and cases in, look-ups and events out."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from redrive import App, Service, ServiceOptions
from redrive_services.respondent_data.backend import Backend
from redrive_services.respondent_data.inbound import add_consumers
from redrive_services.respondent_data.settings import read_settings
from redrive_services.respondent_data.web.api import web_application


def service(options: ServiceOptions) -> Service:
    """Builds the service from the environment and the command line's options."""
    settings = read_settings(os.environ, options)
    backend = Backend(settings)

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        async with backend.in_use(), backend.store.outbox.relaying(app):
            yield

    prefetch = settings.inbound.prefetch
    app = App("respondent-data", lifespan=lifespan, grace=settings.grace, rabbitmq={"prefetch": prefetch})
    add_consumers(app, settings.inbound, backend)
    web = web_application(backend, lambda: app.runtime is not None and app.runtime.broker_reachable())
    return Service(app, broker=settings.broker, web=web, http=settings.http, web_needs_broker=False)
