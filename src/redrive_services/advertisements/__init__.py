"""A bulletin board of advertisements, whose call to a User service is guarded by live Hystrix settings."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from litestar import Litestar

from redrive import LiveSettings, Service, ServiceOptions
from redrive_services.advertisements.api import ads_routes, error_body
from redrive_services.advertisements.settings import SHIPPED_PROPERTIES, read_settings
from redrive_services.advertisements.status import status_routes
from redrive_services.advertisements.stores import open_store
from redrive_services.advertisements.users import open_users, user_guard
from redrive_services.common.web import web_app

_LARGEST_BODY = 64 * 1024


def service(options: ServiceOptions) -> Service:
    """Builds the service from the environment and the command line's options."""
    settings = read_settings(os.environ, options)
    guard = user_guard()
    live = LiveSettings(settings.files, guard, overrides=settings.properties, if_missing=SHIPPED_PROPERTIES)

    @asynccontextmanager
    async def lifespan(web: Litestar) -> AsyncIterator[None]:
        async with open_store(settings.store) as web.state.store, open_users(settings, guard) as web.state.users:
            with live:
                yield

    routes = [ads_routes(), status_routes(settings.instance_index)]
    web = web_app("Advertisements", routes, error_body=error_body, lifespan=[lifespan], largest_body=_LARGEST_BODY)
    return Service(web=web, http=settings.http)
