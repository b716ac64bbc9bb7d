"""Inflates a JSON body that its producer compressed with gzip."""

import gzip
import io
import zlib

from redrive.errors import BadMessage

LARGEST_INFLATED = 16 * 2**20
# No UTF-8 text begins with these bytes, so they are surer than a header, which not every broker or producer has.
GZIP_MAGIC = b"\x1f\x8b"


def inflated(body: bytes) -> bytes:
    """Returns the content of a gzip body, and any other body as it is."""
    if not body.startswith(GZIP_MAGIC):
        return body
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as stream:
            content = stream.read(LARGEST_INFLATED + 1)
    except (OSError, EOFError, zlib.error):
        raise BadMessage("The body begins as gzip does, but is damaged or cut short.") from None
    if len(content) > LARGEST_INFLATED:
        raise BadMessage(
            f"The body inflates to over {LARGEST_INFLATED >> 20} MiB. To accept it, take it as bytes and inflate it."
        )
    if content.startswith(GZIP_MAGIC):
        raise BadMessage("The body is compressed twice. Have the producer use gzip once.")
    return content
