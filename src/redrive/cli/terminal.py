"""Writes for people and for programs. Text from a message or an error never becomes markup or a control code."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from redrive.telemetry.logs import printable
from redrive.telemetry.redact import scrub

_STYLES = {"Error": "bold red", "Warning": "bold yellow", "Note": "bold"}
# A pipe has no edge to wrap at, and a program that reads it wants each record on one line.
_PIPE_WIDTH = 10_000
_as_json = json.JSONEncoder(default=str).encode


class _Console(Console):
    def __init__(self, *, stderr: bool) -> None:
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False)
        if not self.is_terminal:
            self.width = _PIPE_WIDTH

    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


out = _Console(stderr=False)
err = _Console(stderr=True)


def remark(label: Literal["Error", "Warning", "Note"], text: str, console: Console = err) -> None:
    """Prints a labelled message, with credentials removed and control codes spelled out."""
    lines = "\n".join(map(printable, scrub(text).split("\n")))
    # The text may hold a command to copy, which a line break of ours would spoil.
    console.print(Text.assemble((f"{label}: ", _STYLES[label]), lines), soft_wrap=True)


def can_ask() -> bool:
    """Returns whether there is a terminal to ask a question on."""
    return bool(sys.stdin and sys.stdin.isatty())


def agrees(question: str) -> bool:
    """Asks a question on the terminal, and returns whether the answer is yes."""
    err.print(f"{question} [y/N] ", end="", soft_wrap=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def table(*columns: str | Column) -> Table:
    """Returns an empty table in the style that all commands share."""
    return Table(*columns, box=None, pad_edge=False, header_style="dim")


def numbers(header: str) -> Column:
    """Returns a table's column for numbers, which are aligned on the right."""
    return Column(header, justify="right", no_wrap=True)


def count(number: int, noun: str) -> str:
    """Returns a number with its noun, as in "1 letter" or "1,200 letters"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def write_records(records: Iterable[Mapping[str, Any]]) -> None:
    """Writes one JSON object a line, in ASCII, so that it is safe on a terminal too."""
    sys.stdout.writelines(f"{_as_json(record)}\n" for record in records)
    sys.stdout.flush()
