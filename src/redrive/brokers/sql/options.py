"""The options of the SQLite and PostgreSQL brokers."""

from typing import Annotated

from msgspec import Meta, Struct

_YEAR = 365 * 86400.0


class Options(Struct, frozen=True):
    """The options that docs/reference/sqlite.md describes. Times are in seconds."""

    # The retention is stored in the database, so that every process prunes alike. `None` leaves it as it is.
    retention: Annotated[float, Meta(ge=0, le=100 * _YEAR)] | None = None
    lease: Annotated[float, Meta(ge=1, le=_YEAR)] = 10.0
    publish_timeout: Annotated[float, Meta(ge=0, le=_YEAR)] = 30.0
    max_message_bytes: Annotated[int, Meta(ge=1, le=2**28)] = 16 * 2**20
    # With `None`, it depends on whether publishers can wake this process.
    poll_interval: Annotated[float, Meta(ge=0.001, le=3600)] | None = None
