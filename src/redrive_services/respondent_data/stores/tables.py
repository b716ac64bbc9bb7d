"""The statements and rows that SQLite and PostgreSQL share. Documents are JSON, beside the columns that find them."""

from collections.abc import Sequence
from typing import Any

import msgspec

from redrive_services.respondent_data.domain.model import Case, Uac

OWNER = "respondent-data"
CASE = "SELECT document FROM cases WHERE id = $1"
UNLESS_STALE = """event_time = coalesce(excluded.event_time, stored.event_time), document = excluded.document
    WHERE coalesce(excluded.event_time >= stored.event_time, TRUE)"""

Row = tuple[str, object, int | None, str]
_encode = msgspec.json.Encoder().encode
_read_case = msgspec.json.Decoder(Case).decode
_read_uac = msgspec.json.Decoder(Uac).decode


def case_row(case: Case, time: int | None) -> Row:
    """Returns a case's row. Its UPRN is `None` if no look-up by address should find it."""
    uprn = case.address.uprn or ""
    # An address may have thousands of individual cases, and no look-up wants them.
    findable = case.case_type != "HI" and len(uprn) <= 13 and uprn.isdecimal() and uprn == str(int(uprn))
    return case.id, int(uprn) if findable else None, time, _encode(case).decode()


def uac_row(uac: Uac, time: int | None) -> Row:
    """Returns a UAC's row."""
    return uac.uac_hash, uac.case_id, time, _encode(uac).decode()


def cases_of(rows: Sequence[Any]) -> list[Case]:
    """Decodes the cases in a query's rows."""
    return [_read_case(row[0]) for row in rows]


def uac_of(rows: Sequence[Any]) -> tuple[Uac | None, Case | None]:
    """Decodes the UAC and its case from a query's row, if there is one."""
    if not rows:
        return None, None
    document, case_id, case = rows[0]
    uac = _read_uac(document)
    uac.case_id = case_id
    return uac, _read_case(case) if case else None
