"""The same orders as each body type and codec, with the library call that would decode them without redrive."""

import io
from collections.abc import Callable, Iterator
from dataclasses import make_dataclass
from typing import Any, NamedTuple

import fastavro
import msgspec
import pydantic

from benchmarks.harness.data import Order, decode_order, orders
from redrive.codecs import Avro, CloudEvents, Codec, Json


class Body(NamedTuple):
    kind: Any
    codec: Codec
    decode: Callable[[bytes], object]


_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Order)}
_AVRO_TYPES = {int: "long", str: "string", list[str]: {"type": "array", "items": "string"}}
_SCHEMA = {
    "type": "record",
    "name": "Order",
    "fields": [{"name": name, "type": _AVRO_TYPES[kind]} for name, kind in _FIELDS.items()],
}
_parsed_schema = fastavro.parse_schema(_SCHEMA)
_Dataclass = make_dataclass("Order", _FIELDS.items())
_Model = pydantic.create_model("Order", **_FIELDS)
_EVENT = {"type": "order.placed", "source": "shop"}


def _read_avro(body: bytes) -> Order:
    return msgspec.convert(fastavro.schemaless_reader(io.BytesIO(body), _parsed_schema), Order)


class _Envelope(msgspec.Struct):
    data: Order


BODIES = {
    "bytes": Body(bytes, Json(), bytes),
    "str": Body(str, Json(), bytes.decode),
    "dict": Body(dict, Json(), msgspec.json.decode),
    "dataclass": Body(_Dataclass, Json(), msgspec.json.Decoder(_Dataclass).decode),
    "struct": Body(Order, Json(), decode_order),
    "pydantic": Body(_Model, Json(), _Model.model_validate_json),
    "avro": Body(Order, Avro(_SCHEMA), _read_avro),
    # The bare decoders read only the data, and check no attribute.
    "cloudevents": Body(Order, CloudEvents(**_EVENT), decode_order),
    "cloudevents-json": Body(Order, CloudEvents(structured=True, **_EVENT), msgspec.json.Decoder(_Envelope).decode),
}


def encoded_as(name: str) -> Callable[[int], Iterator[tuple[Any, ...]]]:
    def records(count: int) -> Iterator[tuple[Any, ...]]:
        for key, json in orders(count):
            body, headers = BODIES[name].codec.encode(decode_order(json))
            yield key, body, list(headers)

    return records
