"""The store and the other services, each behind its guard. The consumers and the web application share them."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar, TypeVarTuple

import aiohttp

from redrive import Guard, Unavailable
from redrive.outbox import Contention
from redrive_services.respondent_data.clients.limiter import Limiter
from redrive_services.respondent_data.clients.notify import Notify
from redrive_services.respondent_data.domain.products import Catalogue, read_products
from redrive_services.respondent_data.domain.refusals import Refusal
from redrive_services.respondent_data.domain.stand_in_products import STAND_IN_PRODUCTS
from redrive_services.respondent_data.settings import FirestoreProject, GuardSettings, Settings
from redrive_services.respondent_data.stores import open_store
from redrive_services.respondent_data.stores.base import Store

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
logger = logging.getLogger("redrive.services")

STORE_GUARD = "store"
_PROBE_TIMEOUT = 5


async def _call(function: Callable[[*Ts], Awaitable[T]], *arguments: *Ts) -> T:
    return await function(*arguments)


def _guard(name: str, settings: GuardSettings) -> Guard:
    return Guard(name, timeout=settings.timeout, breaker=settings.breaker)


class Backend:
    """The store, the product catalogue and the clients of other services."""

    store: Store
    limiter: Limiter
    notify: Notify

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.products = Catalogue(read_products(settings.products) if settings.products else STAND_IN_PRODUCTS)
        # A busy Firestore also answers with the codes of an outage.
        is_firestore = isinstance(settings.store, FirestoreProject)
        retry_on = (Contention, Unavailable) if is_firestore else (Contention,)
        self.write = Guard(STORE_GUARD, retry=settings.contention, retry_on=retry_on, passthrough=Refusal)(_call)
        self._limiter_guard = _guard("rate-limiter", settings.limiter.guard)
        self._notify_guard = _guard("notify", settings.notify.guard)
        self._users = 0
        self._open = AsyncExitStack()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Keeps everything open for the block. The first user opens it, and the last closes it."""
        if not self._users:
            await self._connect()
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                await self._open.aclose()

    async def store_is_up(self) -> bool:
        """Whether the store answers a read."""
        try:
            await asyncio.wait_for(self.store.case("health-check"), _PROBE_TIMEOUT)
        except (Unavailable, TimeoutError):
            return False
        return True

    async def _connect(self) -> None:
        settings = self.settings
        if settings.retired:
            logger.warning("These settings have no effect in this service: %s", ", ".join(settings.retired))
        if not settings.products:
            logger.warning(
                "The stand-in product catalogue is in use, and the census platform does not know its codes. "
                "Set PRODUCTSJSONPATH to the real catalogue's file."
            )
        async with AsyncExitStack() as stack:
            self.store = await stack.enter_async_context(open_store(settings.store))
            # Each has its own pool, so that a stalled limiter cannot keep e-mail from going out.
            limiter, notify = [await stack.enter_async_context(aiohttp.ClientSession()) for _ in range(2)]
            self.limiter = Limiter(settings.limiter, self._limiter_guard, limiter)
            self.notify = Notify(settings.notify, self._notify_guard, notify)
            self._open = stack.pop_all()
