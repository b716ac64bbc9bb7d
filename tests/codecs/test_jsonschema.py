"""JSON Schema, bare and exchanged with Confluent's serializers through a stand-in for the registry."""

import json

import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from redrive import BadMessage, ConfigError
from redrive.codecs import Json, JsonSchema
from tests.codecs.test_avro import VALUE, Data, Model, Struct, decode
from tests.codecs.test_confluent import SETTINGS

ORDER = {
    "title": "Order",
    "required": ["id"],
    "properties": {"id": {"type": "string"}, "pence": {"minimum": 0}},
    "additionalProperties": {"type": "array", "items": {"type": "integer"}},
}
TEXT = b'{"id":"ab","pence":250}'


@pytest.mark.parametrize("kind", [dict, Struct, Data, Model])
def test_each_kind_of_value_goes_both_ways(kind):
    assert JsonSchema(ORDER).encode(kind(**VALUE)) == (TEXT, ())
    assert decode(JsonSchema(ORDER), TEXT, kind) == kind(**VALUE)


def test_a_string_is_a_json_string():
    assert JsonSchema({"type": "string"}).encode("a")[0] == b'"a"'
    assert decode(JsonSchema({"type": "string"}), b'"a"', str) == "a"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ({"pence": 4321}, "`id` is missing - at `$`"),
        ({"id": "a", "pence": -4321}, "`minimum` fails - at `$.pence`"),
        ({"id": "a", "4321": [1, "4321"]}, "`type` fails - at `$.*.1`"),
        ({"id": "a", "04321": [1, "4321"]}, "`type` fails - at `$.*"),
    ],
)
def test_errors_name_the_rule_and_the_field_and_no_value(value, said):
    with pytest.raises(BadMessage) as reading:
        decode(JsonSchema(ORDER), json.dumps(value).encode())
    with pytest.raises(ValueError, match="Cannot publish") as writing:
        JsonSchema(ORDER).encode(value)
    for error in (reading, writing):
        assert said in str(error.value)
        assert "4321" not in str(error.value)


@pytest.mark.parametrize("frame", [confluent.prefix_schema_id_serializer, confluent.header_schema_id_serializer])
def test_we_read_what_confluent_writes(stand_in, confluent_client, frame):
    context = SerializationContext("t", MessageField.VALUE, [])
    write = JSONSerializer(json.dumps(ORDER), confluent_client, conf=SETTINGS | {"schema.id.serializer": frame})
    body = write(VALUE, context)
    for schema in (None, ORDER):
        read = JsonSchema(schema, registry=stand_in.url).decoder(Struct)
        assert read(body, context.headers) == Struct(**VALUE)
        with pytest.raises(BadMessage, match="minimum"):
            read(body.replace(b"250", b"-1"), context.headers)


@pytest.mark.parametrize("own_id", [{}, {"$id": "urn:shop:outer"}, {"$id": "http://127.0.0.1:1/shop/outer.json"}])
def test_references_come_from_the_registry(stand_in, own_id):
    stand_in.add("order", schema=json.dumps(ORDER), schemaType="JSON")
    name = "urn:shop:order" if "urn" in str(own_id) else "order.json"
    references = [{"name": name, "subject": "order", "version": 1}]
    codec = JsonSchema(own_id | {"items": {"$ref": name}}, registry=stand_in.url, subject="s", references=references)
    body, _ = codec.encode([VALUE])
    assert decode(JsonSchema(registry=stand_in.url), body, list[Struct]) == [Struct(**VALUE)]
    with pytest.raises(BadMessage, match="minimum"):
        decode(JsonSchema(registry=stand_in.url), body.replace(b"250", b"-1"), list)


def test_confluent_reads_what_we_write(stand_in, confluent_client):
    body, _ = JsonSchema(ORDER, registry=stand_in.url, subject="t-value").encode(VALUE)
    read = JSONDeserializer(None, schema_registry_client=confluent_client, conf=SETTINGS)
    assert read(body, SerializationContext("t", MessageField.VALUE)) == VALUE


@pytest.mark.parametrize("kind", [dict, Struct, Model])
def test_the_default_codec_names_the_frame(kind):
    with pytest.raises(BadMessage, match=r"zero byte and a schema id.*JsonSchema\(registry="):
        decode(Json(), b"\0\0\0\0\x01" + TEXT, kind)


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_no_url_or_file_that_a_schema_names_is_fetched(stand_in, tmp_path, keyword):
    (tmp_path / "other.json").write_text("{}")
    for place in (f"{stand_in.url}/schemas/ids/1", (tmp_path / "other.json").as_uri()):
        entry = stand_in.add("s", schema=json.dumps({keyword: place}), schemaType="JSON")
        with pytest.raises(ConfigError, match="cannot be used"):
            JsonSchema({keyword: place})
        with pytest.raises(BadMessage, match="does not parse"):
            decode(JsonSchema(registry=stand_in.url), entry["id"].to_bytes(5) + TEXT)
    assert len(stand_in.requests) == 2


def test_nesting_is_limited_and_brackets_in_strings_do_not_count():
    codec = JsonSchema({"items": {"$ref": "#"}})
    assert decode(codec, b"[" * 100 + json.dumps(["\\", '"' + "[" * 200]).encode()[1:-1] + b"]" * 100, list)
    for body in (b"[" * 101 + b"]" * 101, b'[[],"]",' * 101 + b"1" + b"]" * 101, b'{"a":' * 10**6):
        with pytest.raises(BadMessage, match="nested over 100"):
            decode(codec, body, list)
