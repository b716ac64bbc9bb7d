"""The store in Firestore, in the original's collections and shapes. What it lacked is in collections beside them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError
from google.cloud.firestore_v1 import AsyncClient, FieldFilter, async_transactional

from redrive import ConfigError, Unavailable
from redrive.outbox import BadData, Contention, Outbox, Outgoing, store_errors
from redrive_services.respondent_data.domain.linking import Change, Found
from redrive_services.respondent_data.domain.model import Case, Shape, Uac, is_key
from redrive_services.respondent_data.domain.reading import read
from redrive_services.respondent_data.settings import FirestoreProject
from redrive_services.respondent_data.stores.base import Decide, Store

T = TypeVar("T")
# Retrying is the guard's job.
ONCE: dict[str, Any] = {"retry": None, "timeout": 10}


@contextmanager
def firestore_errors() -> Iterator[None]:
    """Turns Firestore's errors inside the block into `Contention`, `Unavailable` or `BadData`."""
    try:
        with store_errors():
            yield
    except (GoogleAPIError, GoogleAuthError) as error:
        # An error such as a lost permission is no message's fault. Its text is left out, since it may name a document
        # and so a UAC's hash.
        raise Unavailable(f"The store is unavailable: {type(error).__name__}") from None


def connect(place: FirestoreProject) -> AsyncClient:
    """Returns a client for the project, or raises `ConfigError` if there are no credentials."""
    try:
        return AsyncClient(project=place.project)
    except GoogleAuthError as error:
        raise ConfigError(f"There are no credentials for Firestore. {error}") from None


@asynccontextmanager
async def opened(place: FirestoreProject) -> AsyncIterator[Store]:
    """Opens the store, and checks that it can be written to unless that check is off."""
    client = connect(place)
    if place.check_as:
        await _check_writing(client, place.project, place.check_as)
    yield FirestoreStore(client, place)


async def _check_writing(client: AsyncClient, project: str, host: str) -> None:
    now = datetime.now().strftime("%Y.%m.%d-%H:%M:%S")
    check = client.collection(f"{project}-datastore-startup-check").document(f"{now}-{host}")
    try:
        with firestore_errors():
            await check.set({"timestamp": now, "hostname": host}, **ONCE)
    except (Contention, Unavailable, BadData) as error:
        raise ConfigError(f"The start-up check could not write to Firestore project {project}. {error}.") from None


class FirestoreStore(Store):
    """The `Store` of cases and UACs in Firestore."""

    def __init__(self, client: Any, place: FirestoreProject) -> None:
        self._client = client
        self._cases, self._uacs = client.collection(place.cases), client.collection(place.uacs)
        self._case_times = client.collection(f"{place.cases}-event-time")
        self._uac_times = client.collection(f"{place.uacs}-event-time")
        self._addresses = client.collection(f"{place.cases}-address-lock")
        self.outbox = Outbox(client, table=f"{place.project}-outbox")

    async def case(self, id: str, transaction: Any = None) -> Case | None:
        with firestore_errors():
            found = await self._cases.document(id).get(transaction=transaction, **ONCE)
        return _case(found) if found.exists else None

    async def cases_at(self, uprn: str, transaction: Any = None) -> Sequence[Case]:
        query = self._cases.where(filter=FieldFilter("address.uprn", "==", uprn))
        with firestore_errors():
            return [_case(found) for found in await query.get(transaction=transaction, **ONCE)]

    async def uac(self, uac_hash: str, transaction: Any = None) -> tuple[Uac | None, Case | None]:
        with firestore_errors():
            found = await self._uacs.document(uac_hash).get(transaction=transaction, **ONCE)
        if not found.exists:
            return None, None
        uac = read(Uac, found.to_dict() | {"uacHash": uac_hash})
        return uac, await self.case(uac.case_id, transaction) if uac.case_id and is_key(uac.case_id) else None

    async def put_cases(self, cases: Sequence[tuple[Case, int | None]]) -> None:
        for case, time in cases:
            await self._put(self._cases.document(case.id), self._case_times.document(case.id), _document(case), time)

    async def put_uacs(self, uacs: Sequence[tuple[Uac, int | None]]) -> None:
        for uac, time in uacs:
            place, times = self._uacs.document(uac.uac_hash), self._uac_times.document(uac.uac_hash)
            await self._put(place, times, _document(uac), time, keep=None if uac.case_id else "caseId")

    async def _put(
        self, place: Any, times: Any, new: dict[str, Any], time: int | None, keep: str | None = None
    ) -> None:
        async def work(transaction: Any) -> None:
            if time is not None:
                last = await times.get(transaction=transaction, **ONCE)
                if last.exists and last.get("millis") > time:
                    return
            old = (await place.get(transaction=transaction, **ONCE)).to_dict() if keep else None
            transaction.set(place, new | {keep: old.get(keep)} if old else new)
            if time is not None:
                transaction.set(times, {"millis": time})

        await self._transact(work)

    async def announce(self, events: Sequence[Outgoing]) -> None:
        batch = self._client.batch()
        self.outbox.add_all_sync(batch, events)
        with firestore_errors():
            await batch.commit(**ONCE)

    async def change(self, uprn: str, uac_hash: str | None, decide: Decide) -> Change:
        async def work(transaction: Any) -> Change:
            # Concurrent changes conflict on this one document, whether or not the address has a case yet.
            lock = self._addresses.document(uprn)
            await lock.get(transaction=transaction, **ONCE)
            cases = await self.cases_at(uprn, transaction)
            change = decide(Found(cases, *(await self.uac(uac_hash, transaction) if uac_hash else (None, None))))
            for case in change.new_cases:
                transaction.set(self._cases.document(case.id), _document(case))
            if change.new_cases:
                transaction.set(lock, {"caseId": change.new_cases[0].id})
            if change.relink:
                transaction.update(self._uacs.document(uac_hash), {"caseId": change.case.id})
            self.outbox.add_all_sync(transaction, change.events)
            return change

        return await self._transact(work)

    async def _transact(self, work: Callable[[Any], Awaitable[T]]) -> T:
        with firestore_errors():
            return await async_transactional(work)(self._client.transaction(max_attempts=1))


def _case(found: Any) -> Case:
    return read(Case, found.to_dict() | {"id": found.id})


def _document(shape: Shape) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(shape, builtin_types=[datetime])
    return document
