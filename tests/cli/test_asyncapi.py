"""`redrive asyncapi`: its documents fit AsyncAPI's own schema, and their schemas judge bodies as the handlers do."""

import json
import re
from dataclasses import dataclass, make_dataclass
from functools import cache, reduce
from typing import Annotated, Literal

import jsonschema
import msgspec
import pydantic
import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from redrive import App, Field, Header, Message, RoutingKey
from redrive.asyncapi.document import build_document
from redrive.codecs import Avro, CloudEvent, CloudEvents, JsonSchema, Protobuf
from tools.asyncapi import schema_file


@dataclass
class Order:
    id: str
    place: tuple[int, str] = (0, "")


class Tree(msgspec.Struct, rename="camel", tag=True):
    sub_trees: list["Tree"]


class Leaf(msgspec.Struct, tag=True):
    discriminator: int


class Card(pydantic.BaseModel):
    kind: Literal["card"]
    last_digits: str = pydantic.Field(alias="lastDigits", max_length=4)


class Cash(pydantic.BaseModel):
    kind: Literal["cash"]


class Payment(pydantic.BaseModel):
    means: Annotated[Card | Cash, pydantic.Field(discriminator="kind")]


@cache
def specification():
    schema = json.loads(schema_file().read_bytes())
    # Its references all lead within itself, so nothing is fetched.
    return jsonschema.Draft7Validator(schema)


def references_in(value):
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from references_in(part)


def checked(document):
    specification().validate(document)
    for reference in references_in(document):
        reduce(dict.__getitem__, reference.removeprefix("#/").split("/"), document)
    return document


def document_of(app):
    return checked(json.loads(msgspec.json.encode(build_document(app.name, "1", app.consumers))))


def consume(app, source, kind, **settings):
    def handle(body): ...

    handle.__annotations__ = {"body": kind}
    handle.__qualname__ = "handle"
    app.consumer(source, **settings)(handle)
    return app


def only_message(document, channel="orders"):
    (message,) = document["channels"][channel]["messages"].values()
    return message


def accepts(document, schema, value):
    return jsonschema.Draft7Validator({**schema, "components": document["components"]}).is_valid(value)


def test_the_check_refuses_a_wrong_document():
    document = document_of(consume(App("shop"), "orders", Order))
    document["operations"]["orders.shop"]["action"] = "subscribe"
    assert not specification().is_valid(document)


LINKED = {"$id": "urn:list", "properties": {"next": {"$ref": "#"}, "n": {"$ref": "#/definitions/n"}}}


@pytest.mark.parametrize(
    ("kind", "settings", "good", "bad"),
    [
        (Order, {}, {"id": "a", "place": [1, "x"]}, {"id": "a", "place": ["x", 1]}),
        (list[Order] | None, {}, [{"id": "a"}], [{}]),
        (Tree | Leaf, {}, {"type": "Tree", "subTrees": [{"type": "Tree", "subTrees": []}]}, {"type": "Leaf"}),
        (Payment, {}, {"means": {"kind": "card", "lastDigits": "1"}}, {"means": {"kind": "card", "last_digits": "1"}}),
        (str, {}, "text", 1),
        (CloudEvent[Order], {"codec": CloudEvents()}, {"id": "a"}, {"id": 1}),
        (
            dict,
            {"codec": JsonSchema({**LINKED, "definitions": {"n": {"type": "integer"}}})},
            {"next": {"n": 1}},
            {"next": {"n": "1"}},
        ),
    ],
)
def test_a_payloads_schema_judges_bodies_as_the_handler_does(kind, settings, good, bad):
    document = document_of(consume(App("shop"), "orders", kind, **settings))
    payload = only_message(document)["payload"]
    assert (accepts(document, payload, good), accepts(document, payload, bad)) == (True, False)


def test_a_class_is_shared_and_two_of_one_name_are_kept_apart():
    app = consume(App("shop"), ["orders", "refunds"], Order)
    document = document_of(consume(app, "others", make_dataclass("Order", [("number", int)])))
    assert list(document["components"]["schemas"]) == ["Order", "Order_2"]
    for channel, body in {"orders": {"id": "a"}, "refunds": {"id": "a"}, "others": {"number": 1}}.items():
        assert accepts(document, only_message(document, channel)["payload"], body)


def test_each_type_of_a_dispatcher_is_a_message():
    app = App("shop")
    selectors = {"field": Field("type"), "header": Header("type"), "key": RoutingKey()}
    for source, by in selectors.items():
        dispatcher = app.dispatcher(source, by=by)

        @dispatcher.on("order/paid")
        def paid(order: Order):
            """An order was paid."""

        @dispatcher.on("payment")
        def payment(payment: Payment): ...

    document = document_of(app)
    field, header, key = (document["channels"][source]["messages"]["order_paid"] for source in selectors)
    assert [len(operation["messages"]) for operation in document["operations"].values()] == [2, 2, 2]
    assert (field["name"], field["description"]) == ("order/paid", "An order was paid.")
    assert accepts(document, field["payload"], {"type": "order/paid", "id": "a"})
    assert not accepts(document, field["payload"], {"type": "payment", "id": "a"})
    assert header["headers"]["properties"] == {"type": {"const": "order/paid"}}
    assert "the routing key is `order/paid`" in key["description"]


def test_other_codecs_say_what_they_can():
    class Own:
        def decoder(self, kind):
            return lambda body, _: body

        def encode(self, value):
            return value, ()

    app, avro = App("shop"), {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "string"}]}
    consume(app, "avro", Order, codec=Avro(avro))
    consume(app, "protobuf", Timestamp, codec=Protobuf())
    consume(app, "own", Order, codec=Own())
    consume(app, "raw", bytes)
    consume(app, "message", Message)
    consume(app, re.compile(r"orders\..*"), Order)
    document = document_of(app)
    assert only_message(document, "avro")["payload"]["schema"] == avro
    assert "google.protobuf.Timestamp" in only_message(document, "protobuf")["description"]
    assert "gives no schema" in only_message(document, "own")["description"]
    assert only_message(document, "raw")["contentType"] == "application/octet-stream"
    assert "payload" not in only_message(document, "message")
    assert [r"orders\..*" in it["description"] for it in document["channels"].values() if not it["address"]] == [True]


def test_the_command_writes_a_document_with_no_credentials(shell, monkeypatch, closed_port):
    address = f"user:hunter2@127.0.0.1:{closed_port}"
    monkeypatch.setenv("REDRIVE_BROKER", f"amqp://{address}/")
    shell.write(
        "shop.py",
        f"""
        from redrive.codecs import Avro
        app = App("shop", kafka={{"sasl.password": "hunter2"}})

        @app.consumer("orders", codec=Avro(registry="http://{address}"))
        def bill(order: dict): ...
        """,
    )
    done = shell.run("asyncapi", "shop:app", "--api-version", "2.1")
    assert checked(json.loads(done.stdout))["info"] == {"title": "shop", "version": "2.1"}
    assert "hunter2" not in done.stdout + done.stderr
    assert "127.0.0.1" not in done.stdout
