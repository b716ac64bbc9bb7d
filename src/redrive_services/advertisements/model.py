"""An advertisement, as the API gives and takes it."""

from datetime import datetime

from msgspec import Struct, field


class Metadata(Struct, rename="camel"):
    created_at: str | None
    modified_at: str | None
    version: int


class Ad(Struct):
    id: int
    title: str
    metadata: Metadata


class Page(Struct):
    value: list[Ad]


class GivenMetadata(Struct):
    version: int | None = 0


class GivenAd(Struct):
    """Other fields, the times among them, are ignored."""

    id: int | None = None
    title: str | None = None
    metadata: GivenMetadata = field(default_factory=GivenMetadata)


class Detail(Struct):
    message: str


class Error(Struct):
    status: int
    message: str
    target: str
    details: list[Detail]


class ErrorBody(Struct):
    error: Error


def spell_time(time: datetime) -> str:
    """ISO 8601 with the server's offset. A time with no zone is local."""
    return time.astimezone().isoformat(timespec="milliseconds").replace("+00:00", "Z")
