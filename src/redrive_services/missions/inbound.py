"""Which records are meant for a channel."""

from typing import Any

import msgspec

from redrive import BadMessage, Json
from redrive.codecs import CloudEvent, CloudEvents, Decoder, NotACloudEvent


class Skipped(BadMessage):
    """Logged and acknowledged, with nothing more done."""


class Unreadable(BadMessage):
    """It is meant for the channel, so it is kept, though it cannot be acted on."""


class Channel(CloudEvents):
    """Takes `CloudEvent[Payload]`, where the payload's class is named after the channel's event type."""

    def __init__(self, *, quoted: bool = False) -> None:
        super().__init__()
        self._quoted = quoted

    def decoder(self, kind: Any) -> Decoder:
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
