"""The default codec: JSON, with `bytes` and `str` passed as they are."""

from typing import Any

import msgspec

from redrive.codecs.base import Decoder
from redrive.codecs.validation import check_decodable, complaint, has_pydantic_model, pydantic_validator
from redrive.errors import BadMessage, ConfigError
from redrive.message import HeaderPairs


class Json:
    def __init__(self) -> None:
        self._encode = msgspec.json.Encoder(enc_hook=_dump_model).encode

    def decoder(self, kind: Any) -> Decoder:
        if kind in (bytes, bytes | None):
            return lambda body, _: body
        if kind in (str, str | None):
            return lambda body, _: body.decode()
        return pydantic_validator(kind, "validate_json") if has_pydantic_model(kind) else _msgspec_decoder(kind)

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value), ()
        return value.encode() if isinstance(value, str) else self._encode(value), ()


def _msgspec_decoder(kind: Any) -> Decoder:
    check_decodable(kind, "JSON")
    try:
        parse = msgspec.json.Decoder(kind).decode
    except TypeError as error:
        raise ConfigError(f"JSON cannot be decoded into {kind!r}: {error}.") from None

    def decode(body: bytes, _: HeaderPairs) -> Any:
        try:
            return parse(body)
        except msgspec.DecodeError as error:
            raise BadMessage(complaint(error)) from None

    return decode


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump_json"):
        raise TypeError(f"Cannot publish this {type(value).__name__} as JSON: convert it, or pass codec=.")
    return msgspec.Raw(value.model_dump_json(by_alias=True))
