"""Avro, bare or framed for a Confluent schema registry."""

from redrive.codecs.avro.codec import Avro

__all__ = ["Avro"]
