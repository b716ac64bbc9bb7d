"""Confluent's frame, which names the schema of a body."""

from uuid import UUID

from redrive.errors import BadMessage
from redrive.message import HeaderPairs

# The frame is a zero byte, then the schema's id in four bytes.
_ID_FRAME = 5
# The newer frame is the byte 1, then the schema's GUID.
_GUID_FRAME = 17
# Confluent's serializers may put either frame in this header, and then leave the body bare.
SCHEMA_HEADER = "__value_schema_id"


def write_frame(schema_id: int) -> bytes:
    """Returns the frame that goes before a body."""
    return schema_id.to_bytes(_ID_FRAME)


def read_frame(body: bytes, headers: HeaderPairs) -> tuple[int | UUID, bytes, bytes | None]:
    """Returns the schema's id or GUID, the body without its frame, and what follows a frame that is in the header."""
    in_header = None
    for name, value in headers:
        if name == SCHEMA_HEADER:
            in_header = value
    framed = in_header or body
    schema_id: int | UUID
    if len(framed) >= _ID_FRAME and framed[0] == 0 and framed[1] < 0x80:
        schema_id, rest = int.from_bytes(framed[:_ID_FRAME]), framed[_ID_FRAME:]
    elif len(framed) >= _GUID_FRAME and framed[0] == 1:
        schema_id, rest = UUID(bytes=framed[1:_GUID_FRAME]), framed[_GUID_FRAME:]
    else:
        where = f"The header {SCHEMA_HEADER}" if in_header else "The body"
        raise BadMessage(f"{where} does not start with a zero byte and a schema id. For bare bodies, omit registry=.")
    return (schema_id, body, rest) if in_header else (schema_id, rest, None)


def describe_stray_frame(body: bytes, codec: str) -> str | None:
    """Explains a body that did not decode as a bare one, if it seems to have a frame."""
    # An id under 16 million begins with a zero byte too, which tells the frame from UTF-16.
    if len(body) < _ID_FRAME or not body.startswith(b"\0\0"):
        return None
    return (
        "The body starts with a schema registry's frame: a zero byte and a schema id. "
        f"Pass codec={codec}(registry=...), or the codec of the producer's format."
    )
