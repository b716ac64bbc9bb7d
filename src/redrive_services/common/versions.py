"""Which format each service's tables have."""

from redrive import ConfigError

# A table, not SQLite's `user_version`, so that services and the broker can share a file.
VERSIONS = "CREATE TABLE IF NOT EXISTS store_versions (owner TEXT PRIMARY KEY, version INTEGER NOT NULL)"


def refuse_newer(store: str, found: int, ours: int) -> None:
    if found > ours:
        raise ConfigError(f"{store} was written by a newer redrive (format {found}). Upgrade redrive.")
