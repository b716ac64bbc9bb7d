"""Sorts a database's errors into contention, outage and bad data, without importing its client."""

import sqlite3
from types import TracebackType

from redrive.errors import BadMessage, GuardError, Unavailable
from redrive.policy.clients import is_unavailable
from redrive.policy.error_codes import sqlstate


class Contention(Exception):
    """Another writer was in the way. Running the whole transaction again will probably work."""


class BadData(BadMessage):
    """The store will never take these values. In a handler, the message is invalid at once."""


_Kind = type[Contention | Unavailable | BadData]
_SQLITE: dict[int, _Kind] = {
    **dict.fromkeys((sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL), Contention),
    **dict.fromkeys((sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN), Unavailable),
    **dict.fromkeys((sqlite3.SQLITE_READONLY, sqlite3.SQLITE_NOMEM), Unavailable),
    **dict.fromkeys((sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH), BadData),
}
# A whole SQLSTATE, or its class. After 40003 the outcome is unknown, and 54000 is a value too big to index.
# With 25P03 the server has ended a session that sat idle in a transaction.
_POSTGRES: dict[str, _Kind] = {
    **dict.fromkeys(("40001", "40P01", "55P03"), Contention),
    **dict.fromkeys(("40003", "25P03"), Unavailable),
    **dict.fromkeys(("22", "23", "54000"), BadData),
}
_GRPC: dict[str, _Kind] = {"ABORTED": Contention, "INTERNAL": Unavailable, "INVALID_ARGUMENT": BadData}
_WORDS = {Contention: "The store is contended", Unavailable: "The store is unavailable", BadData: "The store refused"}
_LONGEST_CHAIN = 8


class store_errors:
    """A context manager that raises `Contention`, `Unavailable` or `BadData` in place of a database client's error.

    The new error gives the old one's type and code but not its text, which may quote a row. Others pass as they are.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not isinstance(error, Exception) or isinstance(error, Contention | Unavailable | BadMessage | GuardError):
            return
        for _ in range(_LONGEST_CHAIN):
            found, code = _classify(error)
            if found:
                raise found(f"{_WORDS[found]}: {type(error).__name__} {code}".rstrip()) from None
            if (error := _underlying(error)) is None:
                return


def _classify(error: BaseException) -> tuple[_Kind | None, str]:
    found, code = None, ""
    if isinstance(error, sqlite3.Error):
        found, code = _SQLITE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF), getattr(error, "sqlite_errorname", "")
    elif code := sqlstate(error):
        found = _POSTGRES.get(code) or _POSTGRES.get(code[:2])
    elif code := getattr(getattr(error, "grpc_status_code", None), "name", ""):
        # Firestore gives a transaction that has sat too long the code of a bad value.
        found = Contention if "transaction has expired" in str(error) else _GRPC.get(code)
    return found or (Unavailable if is_unavailable(error) else None), code


def _underlying(error: BaseException) -> BaseException | None:
    # When Firestore cannot begin a transaction, its failure to roll that back hides the reason.
    hides = isinstance(error, ValueError) and "no transaction ID" in str(error)
    return error.__context__ if hides else error.__cause__
