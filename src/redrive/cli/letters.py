"""A dead letter as a JSON record, and as lines for people."""

import sys
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from rich.cells import cell_len, set_cell_size

from redrive.brokers.records import Letter
from redrive.cli.terminal import out
from redrive.telemetry.logs import printable
from redrive.values import spell_tries

_WIDEST = 200


def letter_record(letter: Letter, consumer: str) -> dict[str, Any]:
    failure, origin = letter.failure, letter.origin
    return {
        "id": letter.id,
        "kind": letter.kind,
        "consumer": consumer,
        **_text_or_base64("key", letter.key),
        **_text_or_base64("body", letter.body),
        "headers": [{"name": name, **_text_or_base64("value", value)} for name, value in letter.headers],
        "attempts": _attempts(letter),
        "error_type": failure.error_type,
        "error_message": failure.error_message,
        "failed_at": _time(failure.failed_at),
        "source": origin.source,
        "partition": origin.partition,
        "position": origin.position,
    }


def print_letters(letters: Sequence[Letter], consumer: str) -> None:
    """Without rich's layout, which would take most of the time of a long listing."""
    width = min(out.width, _WIDEST)
    for letter in letters:
        failure = letter.failure
        when = f" at {time}" if (time := _time(failure.failed_at)) else ""
        details = [
            f"  {consumer} gave up after {spell_tries(_attempts(letter))}{when}",
            f"  {failure.error_type}: {failure.error_message}".removesuffix(": "),
            f"  key {_preview(letter.key, width // 3)}  body {_preview(letter.body, width)}",
        ]
        lines = [printable(f"{letter.id}  {letter.kind}"), *(_fit(printable(line), width) for line in details)]
        sys.stdout.write("\n".join([*lines, "", ""]))


def _attempts(letter: Letter) -> int:
    tries = letter.failure.tries
    return max(tries.failed, tries.inherited) + tries.crashes


def _text_or_base64(name: str, value: bytes | None) -> dict[str, str | None]:
    try:
        return {name: None if value is None else value.decode()}
    except UnicodeDecodeError:
        return {name: None, f"{name}_base64": b64encode(value or b"").decode()}


def _time(epoch: float | None) -> str | None:
    try:
        return None if epoch is None else datetime.fromtimestamp(epoch, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (OverflowError, OSError, ValueError):  # Another client wrote the header.
        return None


def _preview(value: bytes | None, width: int) -> str:
    if not value:
        return "(none)" if value is None else "(empty)"
    return _fit(value[: 4 * width + 4].decode(errors="backslashreplace"), width)


def _fit(text: str, width: int) -> str:
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3)}..."
