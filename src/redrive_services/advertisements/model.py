"""An advertisement, as the API gives and takes it."""

from datetime import datetime

from msgspec import Struct, field


class Metadata(Struct, rename="camel"):
    """When an advertisement was created and last changed, and its version."""

    created_at: str | None
    modified_at: str | None
    version: int


class Ad(Struct):
    """A stored advertisement."""

    id: int
    title: str
    metadata: Metadata


class Page(Struct):
    """One page of advertisements."""

    value: list[Ad]


class GivenMetadata(Struct):
    """The metadata in a request, of which only the version is read."""

    version: int | None = 0


class GivenAd(Struct):
    """An advertisement in a request. Other fields, the times among them, are ignored."""

    id: int | None = None
    title: str | None = None
    metadata: GivenMetadata = field(default_factory=GivenMetadata)


class Detail(Struct):
    """One cause of an error."""

    message: str


class Error(Struct):
    """What was wrong with a request, and at which path."""

    status: int
    message: str
    target: str
    details: list[Detail]


class ErrorBody(Struct):
    """The body of every error response."""

    error: Error


def spell_time(time: datetime) -> str:
    """Formats a time as ISO 8601, with the server's offset. A time with no zone is local."""
    return time.astimezone().isoformat(timespec="milliseconds").replace("+00:00", "Z")
