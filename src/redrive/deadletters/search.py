"""Finds text as people mean it: in any letter case, and however its accents were encoded."""

import json
import re
import unicodedata

from redrive.brokers.records import Letter

_JSON_ESCAPES = re.compile(r'(?:\\u[\da-fA-F]{4}|\\["\\/])+')
# Decoding turns a byte that is not UTF-8 into one of these surrogates. Most such bytes in text are Latin-1.
_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def fold(text: str) -> str:
    """Returns the form in which text is compared."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text.translate(_AS_LATIN_1).casefold())


def mentions(letter: Letter, error: str, folded: str) -> bool:
    """Returns whether the letter's id, error, key, body or a header has this text, which has been through `fold`."""
    values = (letter.key, letter.body, *(value for _, value in letter.headers))
    names = " ".join([letter.id, error, *(name for name, _ in letter.headers)])
    return _has(names, folded) or any(_has(it.decode(errors="surrogateescape"), folded) for it in values if it)


def _has(text: str, folded: str) -> bool:
    if folded in fold(text):
        return True
    return "\\" in text and folded in fold(_JSON_ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text))
