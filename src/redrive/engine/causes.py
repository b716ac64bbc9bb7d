"""Describes an error in redacted text of bounded size."""

import linecache
import traceback
from collections.abc import Callable
from pathlib import Path

_MESSAGE_BYTES = 1024
_TRACE_BYTES = 4096
_TYPE_BYTES = 200
_FRAMES = 12
_LINKS = 4
# Redaction comes before the final cut, which could otherwise leave half a secret that no pattern matches.
_REDACTED_CHARACTERS = 16_384
_ENGINE = Path(__file__).parent
_OWN_FILES = (
    str(_ENGINE),
    *(str(_ENGINE.with_name(name)) for name in ("binding.py", "batch_binding.py", "injection", "routing")),
)


def type_name(error: BaseException) -> str:
    """The error's class, with its module unless it is built in or redrive's."""
    kind = type(error)
    if kind.__module__ == "builtins" or kind.__module__.startswith("redrive."):
        return kind.__name__
    return _clip(f"{kind.__module__}.{kind.__qualname__}", _TYPE_BYTES)


def message_of(error: BaseException, redact: Callable[[str], str]) -> str:
    """The error's text, redacted and cut to a bounded length."""
    try:
        text = str(error)
    except Exception:
        text = "(its __str__ failed)"
    return _clip(redact(text[:_REDACTED_CHARACTERS]), _MESSAGE_BYTES)


def trace_of(error: BaseException, redact: Callable[[str], str]) -> str:
    """The error and what led to it, each with its innermost frames. It holds no local variables."""
    links: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and len(links) < _LINKS:
        links.append(link)
        link = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
    parts = []
    for link in reversed(links):
        ending = f"{type_name(link)}: {_clip(message_of(link, redact), 400)}"
        parts.append(f"Traceback (most recent call last):\n{redact(_frames(link))}{ending}")
    encoded = "\n\nwhich led to:\n\n".join(parts).encode(errors="backslashreplace")
    return encoded[-_TRACE_BYTES:].decode(errors="ignore")


def _frames(error: BaseException) -> str:
    # `traceback.format_exception` parses each source line to underline it, at many times this cost.
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    shown = [(code, line) for code, line in frames if not code.co_filename.startswith(_OWN_FILES)][-_FRAMES:]
    return "".join(
        f'  File "{code.co_filename}", line {line}, in {code.co_name}\n'
        f"    {linecache.getline(code.co_filename, line or 0).strip()[:200]}\n"
        for code, line in shown
    )


def _clip(text: str, size: int) -> str:
    encoded = text.encode(errors="backslashreplace")
    return encoded.decode() if len(encoded) <= size else encoded[: size - 3].decode(errors="ignore") + "..."
