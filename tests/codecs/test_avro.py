"""The registry here is a loopback stand-in for Confluent's REST API."""

import base64
import dataclasses
import datetime
import decimal
import json
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from redrive import App, BadMessage, ConfigError, DeadLetter, Policy, Rule, Unavailable
from redrive.codecs import Avro, SchemaRegistry
from redrive.codecs.registry import lookups


def record(name="Order", **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def number(value):
    zigzag, written = (value << 1) ^ (value >> 63), b""
    while zigzag > 0x7F:
        written, zigzag = written + bytes([zigzag & 0x7F | 0x80]), zigzag >> 7
    return written + bytes([zigzag])


def decode(codec, body, kind=dict):
    return codec.decoder(kind)(body, ())


ORDER = record(id="string", pence="int")
BARE = b"\x04ab\xf4\x03"
VALUE = {"id": "ab", "pence": 250}
CHAIN = record("Link", next=["null", "Link"])
EVERYTHING = record(
    flag="boolean",
    ratio="double",
    small="float",
    colour={"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]},
    mark={"type": "fixed", "name": "Mark", "size": 2},
    tags={"type": "map", "values": {"type": "array", "items": ["null", "long", "Colour"]}},
    day={"type": "int", "logicalType": "date"},
    at={"type": "long", "logicalType": "timestamp-millis"},
    price={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    token={"type": "string", "logicalType": "uuid"},
    chain=CHAIN,
)
SAMPLE = {
    "flag": True,
    "ratio": 0.1,
    "small": 0.5,
    "colour": "BLUE",
    "mark": b"\x00\xff",
    "tags": {"a": [None, -(2**63), "RED"], "b": []},
    "day": datetime.date(2024, 2, 29),
    "at": datetime.datetime(2024, 2, 29, 1, 2, 3, 4000, datetime.UTC),
    "price": decimal.Decimal("12.50"),
    "token": uuid.UUID(int=7),
    "chain": {"next": {"next": None}},
}


class Struct(msgspec.Struct):
    id: str
    pence: int


@dataclasses.dataclass
class Data:
    id: str
    pence: int


class Model(pydantic.BaseModel):
    id: str
    pence: int


@pytest.mark.parametrize("kind", [dict, Struct, Data, Model])
def test_each_kind_of_value_goes_both_ways(kind):
    assert Avro(ORDER).encode(kind(**VALUE)) == (BARE, ())
    assert decode(Avro(ORDER), BARE + b"ignored", kind) == kind(**VALUE)


def test_every_avro_type_survives():
    codec = Avro(EVERYTHING)
    assert decode(codec, codec.encode(SAMPLE)[0]) == SAMPLE


def test_a_block_that_gives_its_size_is_read():
    assert decode(Avro({"type": "array", "items": "int"}), b"\x03\x04\x02\x04\x00", list[int]) == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_is_read_as_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "order.avsc").write_text(json.dumps(ORDER, indent=1), encoding, newline="\r\n")
    assert decode(Avro(path), BARE) == VALUE


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (lambda: Avro(), "needs a schema"),
        (lambda: Avro("order.avsc"), "pathlib.Path"),
        (lambda: Avro(record(id="text")), "cannot be used.*text"),
        (lambda: Avro(ORDER, registry="user:secret@host"), "URL must be"),
        (lambda: Avro(ORDER).decoder(threading.Thread), "cannot be decoded into"),
        (lambda: Avro(ORDER, registry="http://127.0.0.1").encode(VALUE), "subject="),
    ],
)
def test_a_wrong_setting_is_explained(build, said):
    with pytest.raises(ConfigError, match=said):
        build()


@pytest.mark.parametrize(
    ("kind", "body", "said"),
    [
        ("string", number(2**62) + b"secret", "ends too soon"),
        ("string", number(-1) + b"secret", "negative"),
        ("string", b"\x0esecret\xff", "not UTF-8"),
        ("long", b"\x80" * 1_000_000, "over 64 bits"),
        ("long", b"\xff" * 9 + b"\x02", "over 64 bits"),
        ("int", number(2**31), "out of range"),
        (["null", "int"], number(-1) + b"\x02", "no such member"),
        ({"type": "array", "items": "null"}, number(2**62), "more items"),
        ({"type": "array", "items": record("Empty")}, number(-60_000) + b"\x00" + number(60_000), "more items"),
        ({"type": "map", "values": "null"}, number(2**40), "more items"),
        (CHAIN, b"\x02" * 1_000_000, "nested over 100"),
        ({"type": "bytes", "logicalType": "decimal", "precision": 4}, number(10**6) + b"1" * 10**6, "decimal"),
        (
            {"type": "fixed", "name": "F", "size": 1001, "logicalType": "decimal", "precision": 4},
            bytes(1001),
            "decimal",
        ),
        ({"type": "string", "logicalType": "uuid"}, b"\x0csecret", "UUID"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_body_is_refused_without_its_content(kind, body, said):
    with pytest.raises(BadMessage, match=said) as refusal:
        decode(Avro(record(field=kind)), body)
    assert "secret" not in str(refusal.value)


def test_errors_name_the_field_and_not_its_value():
    with pytest.raises(BadMessage, match=r"ends too soon - at `\$.order.pence`"):
        decode(Avro(record("Outer", order=ORDER)), b"\x0csecret")
    for kind in (Struct, Model):
        with pytest.raises(BadMessage, match=r"\$.pence") as refusal:
            decode(Avro(record(id="string", pence="string")), b"\x00\x0csecret", kind)
        assert "secret" not in str(refusal.value)
    for pence in ("secret", 2**31):
        with pytest.raises(ValueError, match=r"at `Order.pence`\.$"):
            Avro(ORDER).encode({"id": "a", "pence": pence})


@given(st.integers(0, 200), st.binary(max_size=12))
def test_a_damaged_body_decodes_or_is_a_bad_message(place, damage):
    codec = Avro(EVERYTHING)
    body = codec.encode(SAMPLE)[0]
    place %= len(body)
    with suppress(BadMessage):
        assert decode(codec, body[:place] + damage + body[place + len(damage) :]).keys() == SAMPLE.keys()


def test_the_library_is_loaded_only_when_asked_for():
    script = """
import sys, redrive.codecs
redrive.App
assert "fastavro" not in sys.modules and "cloudevents" not in sys.modules
sys.modules["fastavro"] = None
redrive.codecs.Avro
"""
    assert "'avro' extra" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr.decode()


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.calls.append((self.command, self.path, self.headers["Authorization"], body and json.loads(body)))
        server.awake.wait()
        status, answer = server.answers.get(self.path, (404, {"error_code": 40403}))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr(lookups, "_WAIT_TIMEOUT", 30)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.url = f"http://me:s%40cret@127.0.0.1:{server.server_port}"
        server.calls, server.awake = [], threading.Event()
        server.answers = {"/schemas/ids/258": (200, {"schema": json.dumps(ORDER)})}
        server.awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.awake.set()
        server.shutdown()


FRAMED = b"\x00\x00\x00\x01\x02" + BARE
LOGIN = "Basic " + base64.b64encode(b"me:s@cret").decode()


def test_a_framed_body_is_read_with_its_writers_schema_which_is_fetched_once(registry):
    shared = SchemaRegistry(registry.url)
    newer = record(pence="long")
    newer["fields"].append({"name": "note", "type": "string", "default": "none"})
    assert decode(Avro(registry=shared), FRAMED) == VALUE
    assert decode(Avro(newer, registry=shared), FRAMED) == {"pence": 250, "note": "none"}
    with pytest.raises(BadMessage, match="does not resolve"):
        decode(Avro(record(other="int"), registry=shared), FRAMED)
    assert registry.calls == [("GET", "/schemas/ids/258", LOGIN, b"")]


def test_a_schemas_references_are_fetched(registry):
    outer = record("Outer", first="Order", second="Order")
    reference = {"name": "Order", "subject": "a/b", "version": 3}
    registry.answers["/schemas/ids/1"] = 200, {"schema": json.dumps(outer), "references": [reference]}
    registry.answers["/subjects/a%2Fb/versions/3?deleted=true"] = 200, {"schema": json.dumps(ORDER)}
    for reader in (None, record("Outer", first=ORDER, second="Order")):
        found = decode(Avro(reader, registry=registry.url), b"\x00\x00\x00\x00\x01" + BARE * 2)
        assert found == {"first": VALUE, "second": VALUE}


@pytest.mark.parametrize(
    ("schema", "reader", "body", "value"),
    [
        (["null", "Order"], None, b"\x02" + BARE, VALUE),
        (["null", "Order"], ORDER, b"\x02" + BARE, VALUE),
        (["null", "Order"], [record("Refund"), ORDER], b"\x02" + BARE, VALUE),
        ({"type": "array", "items": "Order"}, None, b"\x02" + BARE + b"\x00", [VALUE]),
    ],
)
def test_a_schema_that_is_not_a_record_may_have_references(registry, schema, reader, body, value):
    reference = {"name": "Order", "subject": "order", "version": 1}
    registry.answers["/schemas/ids/1"] = 200, {"schema": json.dumps(schema), "references": [reference]}
    registry.answers["/subjects/order/versions/1?deleted=true"] = 200, {"schema": json.dumps(ORDER)}
    assert decode(Avro(reader, registry=registry.url), b"\x00\x00\x00\x00\x01" + body, type(value)) == value


@pytest.mark.parametrize(("register", "path"), [(True, "/subjects/s/versions"), (False, "/subjects/s")])
def test_publishing_frames_the_body_with_the_subjects_id(registry, register, path):
    registry.answers[path] = 200, {"id": 258}
    codec = Avro(ORDER, registry=SchemaRegistry(registry.url, register=register), subject="s")
    assert codec.encode(VALUE) == codec.encode(VALUE) == (FRAMED, ())
    assert registry.calls == [("POST", path, LOGIN, {"schema": json.dumps(ORDER)})]


@pytest.mark.parametrize(("status", "code", "said"), [(409, 409, "incompatible"), (404, 40401, "Register it")])
def test_a_schema_that_the_registry_refuses_is_explained(registry, status, code, said):
    registry.answers["/subjects/s/versions"] = status, {"error_code": code}
    with pytest.raises(ConfigError, match=said):
        Avro(ORDER, registry=registry.url, subject="s").encode(VALUE)


@pytest.mark.parametrize(
    ("body", "said"),
    [(BARE, "zero byte"), (b"\x00", "zero byte"), (b"\0\0\0\0\x07", "no schema"), (b"\0\0\0\0\x08", "is PROTOBUF")],
)
def test_a_wrong_frame_is_a_bad_message(registry, body, said):
    registry.answers["/schemas/ids/8"] = 200, {"schemaType": "PROTOBUF", "schema": "message A {}"}
    with pytest.raises(BadMessage, match=said):
        decode(Avro(registry=registry.url), body)


@pytest.mark.parametrize("answer", [(503, {}), (401, {"error_code": 401}), (404, "a proxy's page"), (200, "a page")])
def test_any_other_answer_is_an_outage_that_names_no_password(registry, answer, caplog):
    registry.answers["/schemas/ids/258"] = answer
    with pytest.raises(Unavailable, match="not answering") as outage:
        decode(Avro(registry=registry.url), FRAMED)
    assert "messages that need it wait" in caplog.text
    assert "cret" not in caplog.text + str(outage.value)


def test_a_registry_that_hangs_is_waited_for_once_and_on_few_threads(registry, monkeypatch):
    registry.awake.clear()
    codec = Avro(registry=registry.url)
    for schema in range(258, 358):
        # Were the later ones waited for, this test would time out.
        monkeypatch.setattr(lookups, "_WAIT_TIMEOUT", 0.05 if schema == 258 else 600)
        with pytest.raises(Unavailable):
            decode(codec, schema.to_bytes(5) + BARE)
    assert sum(thread.name == "redrive-registry" for thread in threading.enumerate()) <= 4


async def test_an_outage_sets_nothing_aside_under_any_policy_while_other_messages_succeed(
    registry, tmp_path, monkeypatch
):
    monkeypatch.setattr(lookups, "_ERROR_TTL", 0.02)
    registry.answers["/schemas/ids/1"] = 503, {}
    app, handled = App("shop"), []

    @app.consumer(
        "orders", codec=Avro(registry=registry.url), policy=Policy(Rule((Unavailable, Exception), DeadLetter()))
    )
    def handle(order: Struct):
        handled.append(order.id)
        if order.id == "other":
            while sum(path.endswith("/1") for _, path, *_ in registry.calls) < 5:
                time.sleep(0.01)
            registry.answers["/schemas/ids/1"] = registry.answers["/schemas/ids/258"]

    async with app.running(broker=f"sqlite:///{tmp_path}/broker.db") as running:
        await app.publish("orders", b"\0\0\0\0\x01\x02a\x02", key="k")
        await app.publish("orders", FRAMED[:5] + b"\x02b\x02", key="k")
        await app.publish("orders", FRAMED[:5] + b"\x0aother\x02")
        await running.until_idle()
    assert handled == ["other", "a", "b"]
