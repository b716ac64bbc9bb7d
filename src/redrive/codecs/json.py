"""The default codec: JSON, with `bytes` and `str` passed as they are."""

import re
import sys
from typing import Any

import msgspec

from redrive.codecs.base import Decoder
from redrive.errors import BadMessage, ConfigError
from redrive.message import HeaderPairs

# msgspec's other complaints, about enums, tags and unknown fields, quote the value.
_SAFE_COMPLAINT = re.compile(r"Expected `|Object missing required field|JSON is malformed|Input data was truncated")


def complaint(error: msgspec.DecodeError) -> str:
    """What is wrong and where, without the value."""
    text = str(error)
    if _SAFE_COMPLAINT.match(text) and error.__cause__ is None:
        return text
    location = re.search(r" - at `\$[\w.\[\]]*`$", text)
    fault = "Object contains an unknown field" if text.startswith("Object contains unknown") else "Invalid value"
    return fault + (location[0] if location else "")


def pydantic_complaint(error: Any) -> str:
    faults = [f"{fault['type']} at `{'.'.join(['$', *map(str, fault['loc'])])}`" for fault in error.errors()]
    return "; ".join(faults[:5])


class Json:
    def __init__(self) -> None:
        self._encode = msgspec.json.Encoder(enc_hook=_dump_model).encode

    def decoder(self, kind: Any) -> Decoder:
        if kind in (bytes, bytes | None):
            return lambda body, _: body
        if kind in (str, str | None):
            return lambda body, _: body.decode()
        return _pydantic_decoder(kind) if has_pydantic_model(kind) else _msgspec_decoder(kind)

    def encode(self, value: Any) -> tuple[bytes, HeaderPairs]:
        if isinstance(value, bytes | bytearray | memoryview):
            return bytes(value), ()
        return value.encode() if isinstance(value, str) else self._encode(value), ()


def _msgspec_decoder(kind: Any) -> Decoder:
    try:
        parse = msgspec.json.Decoder(kind).decode
        if isinstance(msgspec.inspect.type_info(kind), msgspec.inspect.CustomType):
            raise TypeError("use bytes, str, dict, a dataclass, a msgspec struct or a pydantic model")
    except (TypeError, NameError) as error:
        raise ConfigError(f"JSON cannot be decoded into {kind!r}: {error}.") from None

    def decode(body: bytes, _: HeaderPairs) -> Any:
        try:
            return parse(body)
        except msgspec.DecodeError as error:
            raise BadMessage(complaint(error)) from None

    return decode


def has_pydantic_model(kind: Any) -> bool:
    return hasattr(kind, "__pydantic_validator__") or any(map(has_pydantic_model, getattr(kind, "__args__", ())))


def _pydantic_decoder(kind: Any) -> Decoder:
    pydantic = sys.modules["pydantic"]
    parse = pydantic.TypeAdapter(kind).validator.validate_json

    def decode(body: bytes, _: HeaderPairs) -> Any:
        try:
            return parse(body)
        except pydantic.ValidationError as error:
            raise BadMessage(pydantic_complaint(error)) from None

    return decode


def _dump_model(value: Any) -> Any:
    if not hasattr(value, "model_dump_json"):
        raise TypeError(f"Cannot publish a {type(value).__name__} as JSON: convert it, or pass codec=.")
    return msgspec.Raw(value.model_dump_json(by_alias=True))
