"""Avro exchanged with Confluent's own Python serializers. Both sides ask a loopback stand-in for the registry."""

import json
import uuid

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from redrive import BadMessage, ConfigError, Unavailable
from redrive.codecs import Avro
from tests.codecs.test_avro import BARE, ORDER, VALUE, decode, record, registry  # noqa: F401

GUID = uuid.UUID(int=7)
SETTINGS = {"subject.name.strategy": confluent.topic_subject_name_strategy}
REFERENCE = {"name": "Order", "subject": "order", "version": 1}
OUTER = record("Outer", first="Order", second=["null", "Order"])


@pytest.fixture
def server(registry):  # noqa: F811
    def hold(schema, references=()):
        entry = {"id": 1, "guid": str(GUID), "version": 1, "schema": json.dumps(schema), "references": references}
        for path in (
            "/schemas/ids/1",
            "/schemas/ids/1?subject=t-value",
            f"/schemas/guids/{GUID}",
            "/subjects/t-value/versions",
            "/subjects/t-value/versions?normalize=False",
        ):
            registry.answers[path] = 200, entry | {"subject": "t-value"}
        for query in ("true", "True"):
            order = {"id": 2, "subject": "order", "version": 1, "schema": json.dumps(ORDER)}
            registry.answers[f"/subjects/order/versions/1?deleted={query}"] = 200, order
        return confluent.Schema(entry["schema"], "AVRO", [confluent.SchemaReference(**it) for it in references])

    registry.hold = hold
    with confluent.SchemaRegistryClient({"url": f"http://127.0.0.1:{registry.server_port}"}) as registry.client:
        yield registry


CASES = pytest.mark.parametrize(
    ("schema", "references", "value"),
    [
        ('"bytes"', [], b"\x04hello world"),
        ('{"type": "bytes"}', [], b""),
        ('"string"', [], "hello"),
        (json.dumps(record(data="bytes")), [], {"data": b"\x04hello"}),
        (json.dumps(OUTER), [REFERENCE], {"first": VALUE, "second": VALUE}),
    ],
    ids=["bytes", "no bytes", "string", "record", "references"],
)


@CASES
@pytest.mark.parametrize("frame", [confluent.prefix_schema_id_serializer, confluent.header_schema_id_serializer])
def test_we_read_what_confluent_writes(server, frame, schema, references, value):
    held, context = server.hold(json.loads(schema), references), SerializationContext("t", MessageField.VALUE, [])
    body = AvroSerializer(
        server.client, held if references else schema, conf=SETTINGS | {"schema.id.serializer": frame}
    )(value, context)
    for codec in (Avro(registry=server.url), Avro(schema, registry=server.url, references=references)):
        assert codec.decoder(type(value))(body, context.headers) == value


@CASES
def test_confluent_reads_what_we_write(server, schema, references, value):
    server.hold(json.loads(schema), references)
    body, _ = Avro(schema, registry=server.url, subject="t-value", references=references).encode(value)
    assert server.calls[-1][-1].get("references", []) == references
    # Confluent's reader takes a body that is only a frame for a truncated one.
    if value:
        read = AvroDeserializer(server.client, conf=SETTINGS)
        assert read(body, SerializationContext("t", MessageField.VALUE)) == value
    assert decode(Avro(registry=server.url), body, type(value)) == value


def test_bytes_keep_their_length_without_a_frame():
    assert Avro('"bytes"').encode(b"he")[0] == b"\x04he"
    assert decode(Avro('"bytes"'), b"\x04he", bytes) == b"he"


def test_a_guid_may_begin_the_body_and_a_broken_header_is_named(server):
    server.hold(ORDER)
    read = Avro(registry=server.url).decoder(dict)
    assert read(b"\x01" + GUID.bytes + BARE, []) == VALUE
    with pytest.raises(BadMessage, match="header __value_schema_id"):
        read(BARE, [("__value_schema_id", b"\x01short")])


@pytest.mark.parametrize("in_union", [False, True])
def test_a_schema_with_an_invalid_default_is_used(server, in_union):
    schema = record(id="string", pence="int")
    schema["fields"][0]["default"] = None
    server.hold(schema := ["null", schema] if in_union else schema)
    codec = Avro(schema, registry=server.url, subject="t-value")
    body, _ = codec.encode(VALUE)
    assert body.endswith(BARE)
    assert decode(codec, body) == decode(Avro(registry=server.url), body) == VALUE
    with pytest.raises(ValueError, match="does not fit"):
        codec.encode({"pence": 1})


def test_a_reference_that_is_missing_is_never_the_messages_fault(server):
    with pytest.raises(ConfigError, match="list it in references="):
        Avro(OUTER, registry=server.url)
    server.answers["/subjects/order/versions/1?deleted=true"] = 404, {"error_code": 40401}
    with pytest.raises(Unavailable, match="lacks a subject"):
        decode(Avro(OUTER, registry=server.url, references=[REFERENCE]), b"\0\0\0\0\x01" + BARE)
