"""The stored documents: cases and unique access codes (UACs)."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct, field

KEY_RULE = "1 to 1,500 bytes, with no slash or NUL"
# The original reads a blank UPRN as this. It does not tell one address from another.
NO_UPRN = "0"


class Shape(Struct, rename="camel", gc=False):
    """The base class of structs whose fields are in camel case in JSON."""


class ShortAddress(Shape):
    """The fields of an address that an ADDRESS_MODIFIED event carries."""

    address_line1: str | None = None
    address_line2: str | None = None
    address_line3: str | None = None
    town_name: str | None = None
    postcode: str | None = None
    region: str | None = None
    uprn: str | None = None
    estab_type: str | None = None
    organisation_name: str | None = None


class Address(ShortAddress):
    """A case's whole address."""

    latitude: str | None = None
    longitude: str | None = None
    estab_uprn: str | None = None
    address_type: str | None = None
    address_level: str | None = None


class Contact(Shape):
    """A respondent's name and phone number."""

    title: str | None = None
    forename: str | None = None
    surname: str | None = None
    tel_no: str | None = None


class Case(Shape):
    """A household, establishment or individual from which the census expects a response."""

    id: str
    case_ref: str | None = None
    case_type: str | None = None
    survey: str | None = None
    collection_exercise_id: str | None = None
    actionable_from: str | None = None
    hand_delivery: bool = False
    address_invalid: bool = False
    ce_expected_capacity: Annotated[int, Meta(ge=-(2**31), lt=2**31)] | None = None
    created_date_time: datetime | None = None
    address: Address = field(default_factory=Address)
    contact: Contact = field(default_factory=Contact)


class Uac(Shape):
    """A unique access code, which is known only by its hash, and the case that it opens."""

    uac_hash: str
    active: str | None = None
    questionnaire_id: str | None = None
    case_id: str | None = None
    form_type: str | None = None


def now() -> datetime:
    """Returns the time in UTC, to the millisecond, which is all that events and stores keep."""
    time = datetime.now(UTC)
    return time.replace(microsecond=time.microsecond // 1000 * 1000)


def is_key(text: str) -> bool:
    """Whether every store can keep a document under this id. Firestore's rules are the strictest."""
    reserved = text in ("", ".", "..") or (len(text) > 3 and text.startswith("__") and text.endswith("__"))
    return not reserved and "/" not in text and "\0" not in text and len(text.encode(errors="replace")) <= 1500


def latest(cases: Iterable[Case], *, valid_only: bool) -> Case | None:
    """Returns the newest of an address's cases, other than individuals'. One with no creation time is the oldest."""
    eligible = (case for case in cases if case.case_type != "HI" and not (valid_only and case.address_invalid))
    return min(eligible, key=_newest_first, default=None)


def _newest_first(case: Case) -> tuple[float, str]:
    return -case.created_date_time.timestamp() if case.created_date_time else float("inf"), case.id
