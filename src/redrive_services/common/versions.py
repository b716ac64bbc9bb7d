"""Which format each service's tables have."""

from redrive import ConfigError

# Versions are kept in a table, not in SQLite's `user_version`, so that services and the broker can share a file.
VERSIONS = "CREATE TABLE IF NOT EXISTS store_versions (owner TEXT PRIMARY KEY, version INTEGER NOT NULL)"


def refuse_newer(store: str, found: int, ours: int) -> None:
    """Raises `ConfigError` if the store's format is newer than this code can read."""
    if found > ours:
        raise ConfigError(f"{store} was written by a newer redrive (format {found}). Upgrade redrive.")
