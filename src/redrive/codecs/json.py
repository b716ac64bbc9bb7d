"""The default codec: JSON, with `bytes` and `str` passed as they are."""

import math
import re
import typing
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from enum import Enum
from typing import Any

import msgspec

from redrive.codecs.annotations import resolve, sole_type
from redrive.codecs.base import Decoder
from redrive.codecs.compression import GZIP_MAGIC, inflated
from redrive.codecs.described import BodyDescription, json_body
from redrive.codecs.models import dump_json, is_model, replace_dataclasses
from redrive.codecs.registry.frames import describe_stray_frame
from redrive.codecs.validation import check_decodable, converter, describe_error, has_pydantic_model, pydantic_validator
from redrive.errors import BadMessage, ConfigError
from redrive.message import HeaderPairs

BINARY_TYPES = (bytes, bytearray, memoryview)

_MALFORMED_AT = re.compile(r"JSON is malformed.*\(byte (\d+)\)")
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode
# Models check their own numbers.
_to_msgpack = msgspec.msgpack.Encoder(enc_hook=lambda _: None).encode
# In MessagePack, NaN and the infinities begin with these bytes.
_find_non_finite = re.compile(rb"\xcb[\x7f\xff][\xf0-\xff]").search


class Json:
    """The default codec. Values are JSON, except that `bytes` and `str` pass as they are."""

    def __init__(self) -> None:
        self._encode = msgspec.json.Encoder(enc_hook=_embed_model).encode

    def decoder(self, kind: Any) -> Decoder:
        """Returns the function that decodes a body into the annotated type."""
        kind = resolve(kind)
        wanted = sole_type(kind)
        if wanted is str or wanted in BINARY_TYPES:
            return _raw_decoder(kind, wanted)
        if has_pydantic_model(kind):
            return _pydantic_decoder(kind)
        decode = _msgspec_decoder(kind)
        if choices := _string_choices(wanted):
            return _choice_decoder(choices, _raw_decoder(kind, str), decode)
        return decode

    def describe(self, kind: Any) -> BodyDescription:
        """Describes the bodies that decode into the annotated type."""
        kind = resolve(kind)
        if sole_type(kind) in BINARY_TYPES:
            return BodyDescription("application/octet-stream")
        body = json_body(kind)
        return body._replace(content_type="text/plain") if sole_type(kind) is str else body

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        """Encodes a value. It raises `ValueError` for one that would not read back the same, such as NaN."""
        if isinstance(value, BINARY_TYPES):
            return bytes(value), ()
        if isinstance(value, str):
            return value.encode(), ()
        if is_model(value):
            return dump_json(value), ()
        body = self._encode(replace_dataclasses(value, _embed_model))
        # msgspec writes NaN and the infinities as null.
        if body.find(b"null") >= 0 and _may_hold_non_finite(value):
            _refuse_non_finite(msgspec.to_builtins(value, enc_hook=lambda _: None))
        return body, ()


def describe_json_error(error: msgspec.DecodeError, body: bytes, kind: Any = Any) -> str:
    """Describes what is wrong with a body, naming the mistakes that other producers commonly make."""
    if malformed := _MALFORMED_AT.match(str(error)):
        if body.startswith((b"NaN", b"Infinity"), int(malformed[1])):
            return (
                f"JSON has no NaN or Infinity, and the body has one at byte {malformed[1]}. "
                "Have the producer send null, or take the body as bytes and parse it with json.loads."
            )
        if about_frame := describe_stray_frame(body, "JsonSchema"):
            return about_frame
        if body.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or b"\0" in body[:2]:
            return "The body is UTF-16 or binary, and JSON must be UTF-8. Take it as bytes, or pass codec=."
    return describe_error(error, kind)


def _raw_decoder(kind: Any, wanted: type) -> Decoder:
    read: Callable[[bytes], Any] = _text if wanted is str else wanted
    if kind in (wanted, wanted | None):
        return (lambda body, _: body) if wanted is bytes else (lambda body, _: read(body))
    # The annotation says more than the type, such as a greatest length.
    convert = converter(kind, "JSON")
    return lambda body, _: convert(read(body))


def _text(body: bytes) -> str:
    try:
        return body.removeprefix(BOM_UTF8).decode()
    except UnicodeDecodeError:
        return inflated(body).removeprefix(BOM_UTF8).decode()


def _string_choices(kind: Any) -> set[bytes]:
    """The members of a `Literal` or an enum as we publish them, provided that all of them are strings."""
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    choices = list(kind) if is_enum else kind.__args__ if typing.get_origin(kind) is typing.Literal else ()
    return {choice.encode() for choice in choices} if all(isinstance(choice, str) for choice in choices) else set()


def _choice_decoder(choices: set[bytes], from_text: Decoder, from_json: Decoder) -> Decoder:
    """Returns a decoder for a string that may be bare text, as we publish it, or a JSON string, as others do."""

    def decode(body: bytes, headers: HeaderPairs) -> Any:
        body = inflated(body).removeprefix(BOM_UTF8)
        is_json = body not in choices and (b'"' in body or body == b"null")
        return (from_json if is_json else from_text)(body, headers)

    return decode


def _msgspec_decoder(kind: Any) -> Decoder:
    check_decodable(kind, "JSON")
    try:
        parse = msgspec.json.Decoder(kind).decode
    except TypeError as error:
        raise ConfigError(f"JSON cannot be decoded into {kind!r}: {error}.") from None

    def decode(body: bytes, _: HeaderPairs) -> Any:
        try:
            return parse(body.removeprefix(BOM_UTF8))
        except msgspec.DecodeError as error:
            # Compression is looked for only now, so that a plain body pays nothing for it.
            if body.startswith(GZIP_MAGIC):
                return decode(inflated(body), ())
            raise BadMessage(describe_json_error(error, body.removeprefix(BOM_UTF8), kind)) from None

    return decode


def _pydantic_decoder(kind: Any) -> Decoder:
    validate = pydantic_validator(kind, "validate_json")

    def decode(body: bytes, _: HeaderPairs) -> Any:
        body = body.removeprefix(BOM_UTF8)
        # pydantic's parser takes these words for numbers, which no other kind of annotation does.
        if body.find(b"NaN") >= 0 or body.find(b"Infinity") >= 0:
            _refuse_malformed(inflated(body).removeprefix(BOM_UTF8))
        try:
            return validate(body)
        except BadMessage:
            if body.startswith(GZIP_MAGIC):
                return decode(inflated(body), ())
            _refuse_malformed(body)
            raise

    return decode


def _refuse_malformed(body: bytes) -> None:
    try:
        _check_syntax(body)
    except msgspec.DecodeError as error:
        raise BadMessage(describe_json_error(error, body)) from None


def _embed_model(value: Any) -> msgspec.Raw:
    if not is_model(value):
        raise TypeError(f"Cannot publish this {type(value).__name__} as JSON: convert it, or pass codec=.")
    return msgspec.Raw(dump_json(value))


def _may_hold_non_finite(value: Any) -> bool:
    """Whether the value may hold NaN or an infinity. This spares nearly every value a slow walk in Python."""
    try:
        return _find_non_finite(_to_msgpack(value)) is not None
    except OverflowError:  # MessagePack has no integer of over 64 bits.
        return True


def _refuse_non_finite(plain: Any) -> None:
    if isinstance(plain, float) and not math.isfinite(plain):
        raise ValueError("Cannot publish NaN or an infinity, since JSON has neither. Use None or a string instead.")
    if isinstance(plain, dict | list | tuple):
        for part in plain.values() if isinstance(plain, dict) else plain:
            _refuse_non_finite(part)
