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
    from redrive.codecs.avro import SchemaRegistry as SchemaRegistry
else:
    # Each is loaded on first use, from the module that is named after its extra.
    _EXTRAS = {"Avro": "avro", "SchemaRegistry": "avro"}

    def __getattr__(name):
        if name not in _EXTRAS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra(_EXTRAS[name]):
            return getattr(importlib.import_module(f"{__name__}.{_EXTRAS[name]}"), name)
