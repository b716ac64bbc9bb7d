"""Avro, bare or framed for a Confluent schema registry."""

from redrive.codecs.avro.codec import Avro
from redrive.codecs.avro.registry import SchemaRegistry

__all__ = ["Avro", "SchemaRegistry"]
