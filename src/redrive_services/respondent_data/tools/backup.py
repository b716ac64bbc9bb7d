"""Sends the events that the original could not, and left in Firestore."""

import time
from collections import Counter
from typing import Any

from redrive import App, PublishError
from redrive_services.respondent_data.domain.events import DESTINATIONS, HEADERS
from redrive_services.respondent_data.settings import FirestoreProject
from redrive_services.respondent_data.stores.firestore import ONCE, connect, firestore_errors

_PAGE = 200
_FAILED, _SENT = "messageFailureDateTimeInMillis", "messageSentDateTimeInMillis"


async def send_backups(place: FirestoreProject, app: App) -> tuple[int, Counter[str]]:
    """Sends the backed-up events, oldest first, and marks each once it is confirmed.

    Returns how many were sent, and why the others were not.
    """
    client: Any = connect(place)
    query = client.collection(place.backups).order_by(_FAILED).limit(_PAGE)
    sent, left = 0, Counter[str]()
    with firestore_errors():
        page = await query.get(**ONCE)
        while page:
            confirmations, marks = [], client.batch()
            for document in page:
                backup = document.to_dict()
                type, body = str(backup.get("eventType")), backup.get("event")
                if backup.get(_SENT) is not None:
                    continue
                if type in DESTINATIONS and isinstance(body, str):
                    confirmations.append((document, app.publish(DESTINATIONS[type], body, headers=HEADERS[type])))
                else:
                    left["It holds none of this service's events."] += 1
            for document, confirmation in confirmations:
                try:
                    await confirmation
                except PublishError as error:
                    left[str(error)] += 1
                else:
                    marks.update(document.reference, {_SENT: time.time_ns() // 1_000_000})
                    sent += 1
            if len(marks):
                await marks.commit(**ONCE)
            page = await query.start_after(page[-1]).get(**ONCE)
    return sent, left
