"""What the default codec makes of tagged unions and of compressed bodies."""

import asyncio
import gzip
import uuid
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

from redrive import App, BadMessage
from redrive.codecs import Avro, Json, JsonSchema
from redrive.codecs.compression import LARGEST_INFLATED
from tests.codecs.test_avro import VALUE, Model, Struct, decode, record
from tests.codecs.test_jsonschema import ORDER, TEXT


class Paid(msgspec.Struct, tag="paid", tag_field="kind"):
    pass


class Sent(msgspec.Struct, tag="sent", tag_field="kind"):
    pass


class PaidModel(pydantic.BaseModel):
    kind: Literal["paid"]


class SentModel(pydantic.BaseModel):
    kind: Literal["sent"]


UNIONS = [Paid | Sent, Annotated[PaidModel | SentModel, pydantic.Field(discriminator="kind")]]


@pytest.mark.parametrize("union", UNIONS, ids=["msgspec", "pydantic"])
@pytest.mark.parametrize("body", [b'{"kind":"secret"}', b'{"kind":"a - at `$.secret`"}', b'{"kind":4321}', b"{}"])
def test_a_wrong_tag_names_the_field_and_the_tags_and_not_the_value(union, body):
    for kind, whole in [(union, body), (dict[str, list[union]], b'{"secret":[%s]}' % body)]:
        with pytest.raises(BadMessage, match=r"tag `kind` is (missing|unknown).* 'paid', 'sent'") as refusal:
            decode(Json(), whole, kind)
        assert "secret" not in str(refusal.value)
        assert "4321" not in str(refusal.value)


@pytest.mark.parametrize("union", UNIONS, ids=["msgspec", "pydantic"])
def test_so_it_does_with_avro(union):
    with pytest.raises(BadMessage, match=r"tag `kind` is unknown.* 'paid', 'sent'"):
        decode(Avro(record(kind="string")), b"\x0csecret", union)


@pytest.mark.parametrize("codec", [Json(), JsonSchema(ORDER)], ids=["json", "schema"])
@pytest.mark.parametrize("kind", [dict, Struct, Model])
def test_plain_and_compressed_bodies_both_decode(codec, kind):
    assert decode(codec, gzip.compress(TEXT), kind) == decode(codec, TEXT, kind) == kind(**VALUE)


async def test_one_rabbitmq_queue_carries_both(rabbitmq_url):
    name, received = f"gzip-{uuid.uuid4().hex[:12]}", asyncio.Queue()
    app = App(name)

    @app.consumer(name)
    async def receive(order: Struct):
        received.put_nowait(order)

    async with app.running(broker=rabbitmq_url):
        await app.publish(name, gzip.compress(TEXT), properties={"content_encoding": "gzip"})
        await app.publish(name, TEXT)
        assert [await received.get(), await received.get()] == [Struct(**VALUE)] * 2


def test_text_is_inflated_and_bytes_are_not():
    body = gzip.compress(TEXT)
    assert (decode(Json(), body, str), decode(Json(), body, bytes)) == (TEXT.decode(), body)


def test_a_body_that_inflates_too_far_or_is_damaged_is_refused():
    assert decode(Json(), gzip.compress(b"1".ljust(LARGEST_INFLATED), 1), int) == 1
    # The whole of the first would be 4 GiB.
    bodies = {"over 16 MiB": gzip.compress(bytes(2**20)) * 4096, "cut short": gzip.compress(TEXT)[:-3]}
    for said, body in (bodies | {"twice": gzip.compress(gzip.compress(TEXT))}).items():
        with pytest.raises(BadMessage, match=said):
            decode(Json(), body)
