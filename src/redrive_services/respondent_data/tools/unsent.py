"""Commands for the events that are yet to be sent: ours in the outbox, and the original's in its backup."""

import sys

import msgspec

from redrive import App, ConfigError
from redrive.outbox import OutboxEvent
from redrive_services.common.sending import connected
from redrive_services.respondent_data.settings import FirestoreProject
from redrive_services.respondent_data.stores import open_store
from redrive_services.respondent_data.tools.shell import (
    Broker,
    StoreUrl,
    print_line,
    run,
    say,
    settings_for,
    with_store,
)


def list_unsent(*, limit: int = 100, store: StoreUrl = None) -> None:
    """Print the events that are not yet sent, those in trouble first.

    Args:
        limit: The most to print.
    """
    unsent = with_store(store, lambda opened: opened.outbox.events(limit=limit))
    for event in unsent:
        print_line(_record(event))
    if not unsent:
        say("Every event has been sent.")


def retry(id: str, /, *, store: StoreUrl = None) -> None:
    """Have the running service try a set-aside or deferred event again."""
    _decided(id, with_store(store, lambda opened: opened.outbox.retry(id)))


def discard(id: str, /, *, store: StoreUrl = None) -> None:
    """Delete a set-aside or deferred event for good, so that its case's later events go out."""
    _decided(id, with_store(store, lambda opened: opened.outbox.discard(id)))


def send_backup(*, broker: Broker = None, store: StoreUrl = None) -> None:
    """Send the events that the original left in Firestore's event-backup. It is safe to run again."""
    settings = settings_for(broker, store)
    if not isinstance(place := settings.store, FirestoreProject):
        raise ConfigError("The backup is in Firestore. Set GOOGLE_CLOUD_PROJECT, or give --store firestore://PROJECT.")

    async def send() -> None:
        async with open_store(place):
            from redrive_services.respondent_data.tools.backup import send_backups

            async with connected(app := App("respondent-data"), settings.broker):
                sent, left = await send_backups(place, app)
        print_line({"sent": sent, "left": left.total()})
        if left:
            sys.exit("\n".join(f"{count} not sent: {reason}" for reason, count in left.items()))

    run(send())


def _record(event: OutboxEvent) -> object:
    about = {"id": event.id, "state": event.state, "tries": event.tries, "error": event.error}
    return about | {"body": msgspec.Raw(event.body or b"null")}


def _decided(id: str, found: bool) -> None:
    if not found:
        sys.exit(f"No set-aside or deferred event has the id {id!r}. See `redrive respondent-data outbox list`.")
