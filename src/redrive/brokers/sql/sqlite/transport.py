"""The transport for sqlite:// URLs."""

from redrive.brokers.port import TransportSettings
from redrive.brokers.shared.options import parse_options
from redrive.brokers.sql.options import Options
from redrive.brokers.sql.sqlite.database import SqliteDatabase
from redrive.brokers.sql.sqlite.url import path_in
from redrive.brokers.sql.transport import SqlTransport


class SqliteTransport(SqlTransport):
    """The SQL broker in a file."""

    name = "sqlite"

    def __init__(self, settings: TransportSettings) -> None:
        options = parse_options(Options, "The SQLite broker", settings.url.partition("?")[2], settings.options)
        super().__init__(SqliteDatabase(path_in(settings.url), settings, options))
