"""Protobuf, bare and exchanged with Confluent's serializers through a stand-in for the registry."""

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import DescriptorProto, UninterpretedOption
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from redrive import BadMessage, ConfigError, Unavailable
from redrive.codecs import Protobuf
from tests.codecs.test_avro import decode, number
from tests.codecs.test_confluent import SETTINGS

PAIR = KeyValue(key="a", value=AnyValue(int_value=7))
VALUES = pytest.mark.parametrize(
    "value",
    [AnyValue(string_value="a"), PAIR, Span.Event(name="a", attributes=[PAIR]), TracesData(resource_spans=[{}])],
    ids=["first", "later", "nested", "imports"],
)


@VALUES
def test_a_bare_body_is_the_librarys_own(value):
    assert Protobuf().encode(value) == (value.SerializeToString(), ())
    assert decode(Protobuf(), value.SerializeToString(), type(value) | None) == value


@VALUES
@pytest.mark.parametrize("frame", [confluent.prefix_schema_id_serializer, confluent.header_schema_id_serializer])
def test_we_read_what_confluent_writes(stand_in, confluent_client, value, frame):
    context = SerializationContext("t", MessageField.VALUE, [])
    body = ProtobufSerializer(type(value), confluent_client, SETTINGS | {"schema.id.serializer": frame})(value, context)
    assert Protobuf(registry=stand_in.url).decoder(type(value) | Span)(body, context.headers) == value


@VALUES
def test_confluent_reads_what_we_write_and_registers_nothing_more(stand_in, confluent_client, value):
    body, _ = Protobuf(registry=stand_in.url, subject="t-value").encode(value)
    context, registered = SerializationContext("t", MessageField.VALUE), len(stand_in.entries)
    assert ProtobufDeserializer(type(value), SETTINGS, confluent_client)(body, context) == value
    assert ProtobufSerializer(type(value), confluent_client, SETTINGS)(value, context) == body
    assert len(stand_in.entries) == registered


def test_a_body_of_another_type_is_refused_though_it_would_parse(stand_in):
    codec = Protobuf(registry=stand_in.url, subject="t-value")
    body, _ = codec.encode(KeyValue(key="secret"))
    with pytest.raises(BadMessage, match=r"is a \S+KeyValue, and the handler takes \S+AnyValue"):
        decode(codec, body, AnyValue)
    with pytest.raises(BadMessage, match="registry's frame"):
        decode(Protobuf(), body, KeyValue)
    for indexes in (b"", b"\x01", b"\xff" * 10**6, number(2**40) + bytes(10**6), b"\x02\x7e"):
        with pytest.raises(BadMessage, match="frame"):
            decode(codec, body[:5] + indexes, KeyValue)


def test_a_registry_that_gives_only_source_text_is_not_the_messages_fault(stand_in):
    stand_in.add("t-value", schema='syntax = "proto3"; message A {}', schemaType="PROTOBUF")
    with pytest.raises(Unavailable, match="format=serialized"):
        decode(Protobuf(registry=stand_in.url), b"\0\0\0\0\x01\0", AnyValue)


def test_hostile_bodies_are_refused():
    deep = b""
    for _ in range(5000):
        deep = b"\x1a" + number(len(deep) // 2 if len(deep) % 2 == 0 else -(len(deep) + 1) // 2) + deep
    for body in (deep, b"\x0a" + number(2**30) + b"secret"):
        with pytest.raises(BadMessage, match="nested over 100") as refusal:
            decode(Protobuf(), body, DescriptorProto)
        assert "secret" not in str(refusal.value)


def test_a_required_field_is_required_both_ways():
    with pytest.raises(BadMessage, match="requires"):
        decode(Protobuf(), b"\x12\x00", UninterpretedOption)
    with pytest.raises(ValueError, match="name_part"):
        Protobuf().encode(UninterpretedOption.NamePart())


@pytest.mark.parametrize(("kind", "said"), [(dict, "protoc"), (Span | KeyValue, "one class")])
def test_a_wrong_annotation_is_explained(kind, said):
    with pytest.raises(ConfigError, match=said):
        Protobuf().decoder(kind)
