"""The outbox and the inbox in Firestore. No query needs a composite index."""

import asyncio
import itertools
import os
import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from google.cloud.firestore_v1 import DELETE_FIELD, SERVER_TIMESTAMP, FieldFilter, async_transactional
from google.cloud.firestore_v1.base_batch import BaseBatch

from redrive.outbox.events import Hold, Packed, Row, State, freed_lanes
from redrive.outbox.stores.base import BATCH_BYTES, VERSION, InboxStore, LeaseLost, OutboxStore, Store
from redrive.values import refuse_newer

# The client would otherwise retry by itself, for up to five minutes.
_ONCE: dict[str, Any] = {"retry": None, "timeout": 30}
_MOST_IN_A_FILTER = 30
_PAGE = 400
_serial = itertools.count()


class _Collection(Store):
    def __init__(self, client: Any, name: str) -> None:
        self._client, self._name = client, name
        self._documents = client.collection(name)
        self._about = client.collection("redrive_tables").document(name)

    async def prepare(self) -> None:
        about = await self._about.get(**_ONCE)
        if about.exists:
            refuse_newer(about.get("version"), VERSION, f"The collection {self._name}")
        else:
            await self._about.set({"version": VERSION}, merge=True, **_ONCE)

    async def close(self) -> None:
        """The client is its owner's to close."""

    def _where(self, field: str, test: str, value: object) -> Any:
        return self._documents.where(filter=FieldFilter(field, test, value))


class FirestoreOutbox(_Collection, OutboxStore):
    """An outbox in Firestore. Only ready events have the field `ready`, so ordering by it skips the others."""

    longest_poll = 1.0
    lease = 15.0

    async def add(self, transaction: Any, events: Sequence[Packed]) -> None:
        self.add_sync(transaction, events)

    def add_sync(self, transaction: Any, events: Sequence[Packed]) -> None:
        if not isinstance(transaction, BaseBatch):
            raise TypeError(f"Give a Firestore transaction or batch, not a {type(transaction).__name__}.")
        # The random part spreads the writes, and is the same within a transaction, whose events share one time.
        prefix = vars(transaction).setdefault("_redrive_prefix", os.urandom(10).hex())
        fresh = {"state": "ready", "tries": 0, "error": None, "created": SERVER_TIMESTAMP, "ready": SERVER_TIMESTAMP}
        for lane, payload in events:
            place = self._documents.document(f"{prefix}{next(_serial):012x}")
            transaction.set(place, fresh | {"lane": lane, "payload": payload})

    async def lead(self, term: str, seconds: float) -> bool:
        async def claim(transaction: Any) -> bool:
            about = await self._about.get(transaction=transaction, **_ONCE)
            lease, now = about.to_dict() or {}, about.read_time.timestamp()
            if lease.get("leader") != term and lease.get("lease_ends", 0) > now:
                return False
            transaction.update(self._about, {"leader": term, "lease_ends": now + seconds})
            return True

        return await async_transactional(claim)(self._client.transaction())

    async def oldest(self, state: State, limit: int) -> list[Row]:
        query = self._documents.order_by("ready") if state == "ready" else self._where("state", "==", state)
        return await self._rows(query.limit(min(limit, _PAGE) if state == "ready" else limit))

    async def due(self, now: float, limit: int) -> list[Row]:
        return await self._rows(self._where("due", "<=", now).limit(min(limit, _PAGE)))

    async def _rows(self, query: Any) -> list[Row]:
        found, size = [], 0
        async for document in query.stream(**_ONCE):
            event = document.to_dict()
            if size < BATCH_BYTES:
                created = event["created"].timestamp()
                lane, state, tries = event["lane"], event["state"], event["tries"]
                row = Row(document.id, lane, state, tries, created, event["error"], event["payload"])
                found.append((document.create_time, document.id, row))
            size += len(event["payload"])
        return [row for _, _, row in sorted(found)]

    async def blocked(self, lanes: Collection[int]) -> set[int]:
        # Nearly always nothing blocks, and one read says so.
        if not await self._documents.order_by("blocks").limit(1).get(**_ONCE):
            return set()
        listed = list(lanes)
        parts = (listed[at : at + _MOST_IN_A_FILTER] for at in range(0, len(listed), _MOST_IN_A_FILTER))
        found = await asyncio.gather(*(self._where("blocks", "in", part).get(**_ONCE) for part in parts))
        return {document.get("blocks") for documents in found for document in documents}

    async def settle(self, term: str, done: Sequence[Row], holds: Sequence[Hold]) -> None:
        for lane in freed_lanes(done, holds):
            while waiting := await self._where("behind", "==", lane).limit(_PAGE).get(**_ONCE):
                ready = {"state": "ready", "behind": DELETE_FIELD}
                await self._change(term, {it.id: ready | {"ready": it.get("created")} for it in waiting})
        changes: dict[Any, dict[str, Any] | None] = {row.id: None for row in done}
        for hold in holds:
            changes[hold.id] = {
                "lane": hold.lane,
                "state": hold.state,
                "tries": hold.tries,
                "due": hold.due,
                "error": hold.error,
                "ready": DELETE_FIELD,
                "behind" if hold.state == "behind" else "blocks": hold.lane,
            }
        await self._change(term, changes, [hold.id for hold in holds if hold.tries > 1])

    async def _change(self, term: str, changes: dict[Any, Any], discardable: Sequence[Any] = ()) -> None:
        async def apply(transaction: Any) -> None:
            if (await self._about.get(transaction=transaction, **_ONCE)).get("leader") != term:
                raise LeaseLost
            discarded = set()
            if references := [self._documents.document(id) for id in discardable]:
                current = self._client.get_all(references, ["state"], transaction=transaction, **_ONCE)
                discarded = {it.id async for it in current if it.get("state") == "discarded"}
            for id, change in changes.items():
                if change is None:
                    transaction.delete(self._documents.document(id))
                elif id not in discarded:
                    transaction.update(self._documents.document(id), change)

        await async_transactional(apply)(self._client.transaction())

    async def decide(self, id: str, state: State) -> bool:
        async def apply(transaction: Any) -> bool:
            event = await self._documents.document(id).get(transaction=transaction, **_ONCE)
            if not event.exists or event.get("state") not in ("deferred", "set_aside"):
                return False
            transaction.update(event.reference, {"state": state, "due": 0})
            return True

        return bool(re.fullmatch("[0-9a-f]{32}", id)) and await async_transactional(apply)(self._client.transaction())

    async def measure(self) -> tuple[int, float | None, int, int]:
        queries = (self._documents, self._where("state", "==", "deferred"), self._where("state", "==", "set_aside"))
        depth, deferred, set_aside = [int((await query.count().get(**_ONCE))[0][0].value) for query in queries]
        first = await self._documents.order_by("created").limit(1).get(**_ONCE)
        return depth, first[0].get("created").timestamp() if first else None, deferred, set_aside


class FirestoreInbox(_Collection, InboxStore):
    """An inbox in Firestore, with a document for each mark."""

    async def mark(self, transaction: Any, digests: Sequence[str], expires: float) -> list[str]:
        if not asyncio.iscoroutinefunction(getattr(transaction, "get", None)):
            raise TypeError(f"Give an AsyncTransaction, not a {type(transaction).__name__}; or use first_time_sync.")
        found = self._client.get_all(list(map(self._documents.document, digests)), transaction=transaction, **_ONCE)
        return self._mark_missing([each async for each in found], transaction, expires)

    def mark_sync(self, transaction: Any, digests: Sequence[str], expires: float) -> list[str]:
        if not hasattr(transaction, "get_all") or asyncio.iscoroutinefunction(transaction.get_all):
            raise TypeError(f"Give a Transaction, not a {type(transaction).__name__}; or await first_time.")
        found = transaction.get_all(list(map(self._documents.document, digests)), **_ONCE)
        return self._mark_missing(list(found), transaction, expires)

    def _mark_missing(self, found: list[Any], transaction: Any, expires: float) -> list[str]:
        missing = [each for each in found if not each.exists]
        for each in missing:
            transaction.set(each.reference, {"expires": datetime.fromtimestamp(expires, UTC)})
        return [each.id for each in missing]

    async def prune(self, now: float, limit: int) -> int:
        expired = await self._where("expires", "<", datetime.fromtimestamp(now, UTC)).limit(limit).get(**_ONCE)
        if expired:
            batch = self._client.batch()
            for mark in expired:
                batch.delete(mark.reference)
            await batch.commit(**_ONCE)
        return len(expired)
