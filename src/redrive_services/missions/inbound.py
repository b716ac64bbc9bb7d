"""Which records are meant for a channel."""

from typing import Any

import msgspec

from redrive import BadMessage, Json
from redrive.codecs import CloudEvent, CloudEvents, Decoder, NotACloudEvent


class Skipped(BadMessage):
    """A record that is not meant for the channel. It is logged and acknowledged, and nothing more is done."""


class Unreadable(BadMessage):
    """A record that is meant for the channel but cannot be read. It is kept as invalid."""


class Channel(CloudEvents):
    """The codec of a channel. It decodes `CloudEvent[Payload]`, where the class is named after the event's type."""

    def __init__(self, *, quoted: bool = False) -> None:
        super().__init__()
        self._quoted = quoted

    def decoder(self, kind: Any) -> Decoder:
        """Returns a decoder that raises `Skipped` for another channel's record, and `Unreadable` for a bad one."""
        (payload,) = kind.__args__
        read_event, read_payload = super().decoder(CloudEvent[bytes | None]), Json().decoder(payload)

        def decode(body: bytes, headers: Any) -> Any:
            if self._quoted and body.startswith(b'"'):
                body = _unquote(body)
            try:
                event = read_event(body, headers)
            except NotACloudEvent as error:
                raise Skipped(str(error)) from None
            if event.type != payload.__name__:
                raise Skipped(f"The event is not a {payload.__name__}.")
            if (event.datacontenttype or "").lower() != "application/json":
                raise Unreadable("The event's data content type must be exactly application/json.")
            try:
                return msgspec.structs.replace(event, data=read_payload(event.data or b"", headers))
            except BadMessage as error:
                raise Unreadable(f"The {payload.__name__} is not valid: {error}") from None
            except (UnicodeDecodeError, RecursionError):
                raise Unreadable(f"The {payload.__name__} is not UTF-8, or is nested too deeply.") from None

        return decode


def _unquote(body: bytes) -> bytes:
    try:
        return msgspec.json.decode(body, type=str).encode()
    except msgspec.DecodeError:
        raise BadMessage("The value starts with a quotation mark, but is not a JSON string.") from None
