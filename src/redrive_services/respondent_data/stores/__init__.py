"""Where cases, UACs and unsent events are kept."""

from contextlib import AbstractAsyncContextManager

from redrive import ConfigError
from redrive_services.common.urls import PostgresUrl, SqliteFile
from redrive_services.respondent_data.settings import FirestoreProject
from redrive_services.respondent_data.stores import postgres, sqlite
from redrive_services.respondent_data.stores.base import Store


def open_store(place: SqliteFile | PostgresUrl | FirestoreProject | None) -> AbstractAsyncContextManager[Store]:
    """Returns the context manager that opens the store at this location."""
    if place is None:
        raise ConfigError(
            "There is no store. Give --store sqlite:///census.db or --store postgresql://HOST/DATABASE, "
            "or set GOOGLE_CLOUD_PROJECT to use Firestore."
        )
    if isinstance(place, SqliteFile):
        return sqlite.opened(place)
    if isinstance(place, PostgresUrl):
        return postgres.opened(place)
    try:
        from redrive_services.respondent_data.stores import firestore
    except ModuleNotFoundError:
        raise ConfigError(
            "Firestore needs redrive's 'firestore' extra. To add that here, run: pip install google-cloud-firestore"
        ) from None
    return firestore.opened(place)
