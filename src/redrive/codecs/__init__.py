"""Turning bodies into values and back."""

import importlib
from typing import TYPE_CHECKING

from redrive.codecs.base import Codec, Decoder
from redrive.codecs.cloudevents import CloudEvent, CloudEvents, NotACloudEvent
from redrive.codecs.json import Json
from redrive.extras import needs_extra

__all__ = ["CloudEvent", "CloudEvents", "Codec", "Decoder", "Json", "NotACloudEvent"]

if TYPE_CHECKING:
    from redrive.codecs.avro import Avro as Avro
    from redrive.codecs.jsonschema import JsonSchema as JsonSchema
    from redrive.codecs.protobuf import Protobuf as Protobuf
    from redrive.codecs.registry.client import SchemaRegistry as SchemaRegistry
else:
    # Each is loaded on first use. A codec's module is named after its extra.
    _MODULES = {"Avro": "avro", "JsonSchema": "jsonschema", "Protobuf": "protobuf", "SchemaRegistry": "registry.client"}

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra(_MODULES[name]):
            return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
