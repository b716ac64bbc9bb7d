"""The transport for postgresql:// URLs."""

from redrive.brokers.port import TransportSettings
from redrive.brokers.shared.options import parse_options
from redrive.brokers.sql.options import Options
from redrive.brokers.sql.postgres.database import PostgresBrokerDatabase
from redrive.brokers.sql.postgres.server import Server
from redrive.brokers.sql.transport import SqlTransport
from redrive.postgres import split_url


class PostgresTransport(SqlTransport):
    """The SQL broker on a server. The URL's query holds the broker's options and the connection's side by side."""

    name = "postgres"

    def __init__(self, settings: TransportSettings) -> None:
        login, address, query = split_url(settings.url)
        ours: list[str] = []
        others: list[str] = []
        for pair in filter(None, query.split("&")):
            (ours if pair.partition("=")[0] in Options.__struct_fields__ else others).append(pair)
        options = parse_options(Options, "The PostgreSQL broker", "&".join(ours), settings.options)
        server = Server(f"postgresql://{login}{address}?{'&'.join(others)}", f"postgresql://{address}")
        super().__init__(PostgresBrokerDatabase(server, settings, options))
