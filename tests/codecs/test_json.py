"""Other producers' JSON is read alike into every annotation, and what we publish reads back the same."""

import dataclasses
import datetime
import enum
import json
import math
import sqlite3
import uuid
from codecs import BOM_UTF8
from contextlib import closing
from typing import Annotated, Any, Literal

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, SecretStr
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from redrive import BadMessage, Json
from redrive.codecs import Avro, CloudEvent, CloudEvents
from redrive.outbox import Outbox
from tests.codecs.test_cloudevents import binary, envelope


class Struct(msgspec.Struct):
    load: float
    note: str | None = None


@dataclasses.dataclass
class Data:
    load: float
    note: str | None = None


class Model(BaseModel):
    load: float
    note: str | None = None


@pydantic.dataclasses.dataclass
class Checked:
    load: float
    note: str | None = None


class Typed(TypedDict):
    load: float
    note: str | None


def plain(kind, body):
    return Json().decoder(kind)(body, ())


def in_binary_event(kind, body):
    return CloudEvents().decoder(kind)(*binary(body))


def in_structured_event(kind, body):
    mark = BOM_UTF8 if body.startswith(BOM_UTF8) else b""
    whole = envelope(data="DATA")[0].replace(b'"DATA"', body.removeprefix(mark))
    return CloudEvents().decoder(CloudEvent[kind])(*envelope(mark + whole)).data


KINDS = pytest.mark.parametrize("kind", [dict, Typed, Struct, Data, Model, Checked])
READERS = pytest.mark.parametrize("read", [plain, in_binary_event, in_structured_event])


@KINDS
@READERS
def test_other_producers_spellings_are_read(read, kind):
    for body in (
        BOM_UTF8 + b'{"load": 7, "note": "NaN/\xc3\xa9"}',
        b' {\r\n\t"note": "NaN\\/\\u00E9",\r\n\t"load": 0.7E+1\r\n}\r\n',
    ):
        assert read(kind, body) == kind(load=7, note="NaN/é")


def test_a_byte_order_mark_is_not_text_but_stays_in_bytes():
    assert (plain(str, BOM_UTF8 + b"a"), plain(bytes, BOM_UTF8 + b"a")) == ("a", BOM_UTF8 + b"a")


@KINDS
@READERS
def test_a_number_that_json_lacks_is_refused_by_name(read, kind):
    for number in (math.nan, math.inf, -math.inf):
        for mark in (b"", BOM_UTF8):
            with pytest.raises(BadMessage, match="no NaN or Infinity"):
                read(kind, mark + json.dumps({"load": number, "note": None}).encode())


@KINDS
def test_utf_16_is_refused_by_name(kind):
    for encoding in ("utf-16", "utf-16-le", "utf-16-be"):
        with pytest.raises(BadMessage, match="UTF-16"):
            plain(kind, '{"load": 7}'.encode(encoding))


@KINDS
def test_a_number_that_json_lacks_is_not_published_as_null(kind):
    for number in (math.nan, math.inf, -math.inf):
        for value in (kind(load=number, note="a"), {"deep": [(2**70, kind(load=number, note=None))]}):
            with pytest.raises(ValueError, match="NaN"):
                Json().encode(value)


class Colour(enum.StrEnum):
    RED = "red"


class Login(BaseModel):
    password: SecretStr


class Revealed(BaseModel):
    password: Annotated[SecretStr, pydantic.PlainSerializer(SecretStr.get_secret_value)]


class Camel(BaseModel, alias_generator=to_camel):
    unit_price: int = 0


class OneWay(BaseModel):
    price: int = Field(0, serialization_alias="cost")


class ReadsOther(BaseModel):
    price: int = Field(validation_alias="cost")


class Excluding(BaseModel):
    price: int = Field(0, exclude=True)


class Untyped(BaseModel):
    anything: Any


class Parent(BaseModel):
    name: str


class Child(Parent):
    age: int


class Family(BaseModel):
    members: list[Parent]


class Readings(BaseModel, alias_generator=to_camel):
    last_load: float | None = None


class Series(BaseModel):
    loads: list[float | None]


class Constants(BaseModel, ser_json_inf_nan="constants"):
    load: float


class Strings(BaseModel, ser_json_inf_nan="strings"):
    load: float


class Doubling(BaseModel):
    price: Annotated[int, pydantic.AfterValidator(lambda price: price * 2)]


@pydantic.dataclasses.dataclass
class Aliased:
    price: int = Field(0, alias="cost")


@pytest.mark.parametrize(
    "value",
    [
        Revealed(password="hunter2"),
        Camel(unitPrice=5),
        Aliased(cost=5),
        Excluding(),
        Family(members=[Parent(name="a")]),
        Strings(load=math.inf),
        Model(load=1.5),
        Colour.RED,
        bytearray(b'"aGk="'),
        # In MessagePack, this number's bytes look like the start of a NaN.
        {"a": None, "b": 0xCB7FF800},
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_published_value_reads_back_the_same(value):
    found = plain(type(value), Json().encode(value)[0])
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("kind", [Colour, Literal["red"]])
def test_a_choice_of_strings_is_read_bare_or_quoted(kind):
    assert [plain(kind, body) for body in (b"red", b'"red"')] == ["red", "red"]
    with pytest.raises(BadMessage):
        plain(kind, b"blue")


def test_an_untyped_field_may_hold_values_that_json_spells_its_own_way():
    held = [datetime.date(2030, 1, 2), uuid.UUID(int=1), (1, {2}), {3: Colour.RED}, Data(1), Camel(unitPrice=5)]
    value = Untyped(anything=held)
    assert Json().encode(value)[0] == value.model_dump_json(by_alias=True).encode()


LOSSY = [
    (Login(password="hunter2"), r"secret at `\$.password`"),
    (Untyped(anything={"hunter2": [SecretStr("hunter2")]}), "secret at"),
    (Untyped(anything=Login(password="hunter2")), "secret at"),
    (Untyped(anything=[math.nan]), "NaN"),
    (Readings(lastLoad=math.nan), r"`\$.last_load` is NaN"),
    (Series(loads=[None, math.inf]), r"`\$.loads.1` is NaN"),
    (Constants(load=math.nan), "NaN"),
    (OneWay(price=5), r"`\$.price` would read back as another"),
    (ReadsOther(cost=5), "could not read it back"),
    (Excluding(price=5), r"`\$.price`"),
    (Doubling(price=5), r"`\$.price`"),
    (Family(members=[Child(name="hunter2", age=3)]), r"`\$.members.0.age` would be left out"),
]


@pytest.mark.parametrize(("value", "words"), LOSSY, ids=lambda value: type(value).__name__)
def test_a_model_that_would_read_back_as_something_else_is_refused(value, words):
    for codec, published in [(Json(), value), (Json(), {"a": [value]}), (CloudEvents(type="a", source="b"), value)]:
        with pytest.raises(ValueError, match=words) as refusal:
            codec.encode(published)
        assert "hunter2" not in str(refusal.value)


def test_avro_refuses_what_it_would_drop():
    fields = [{"name": "price", "type": "int", "default": 0}, {"name": "note", "type": ["null", "string"]}]
    codec = Avro({"type": "record", "name": "Order", "fields": fields})
    assert codec.encode({"price": 1})[0] == b"\x02\x00"
    for value, words in [(Excluding(price=5), "another value"), ({"cost": 5}, "field that the schema lacks")]:
        with pytest.raises(ValueError, match=words):
            codec.encode(value)


async def test_the_outbox_refuses_the_same_values_before_it_stores_them(tmp_path):
    async with Outbox(f"sqlite:///{tmp_path}/shop.db") as outbox:
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
            for value, words in [*LOSSY, ({"load": math.nan}, "NaN")]:
                with pytest.raises(ValueError, match=words):
                    outbox.add_sync(connection, "orders", value)
        assert await outbox.events() == []


@pydantic.dataclasses.dataclass
class Account:
    user_id: int = Field(alias="userId")
    note: str = Field("", exclude=True)
    password: SecretStr | None = None


ACCOUNT_FIELDS = [{"name": "userId", "type": "int"}, {"name": "password", "type": ["null", "string"]}]
ACCOUNTS = {"type": "array", "items": {"type": "record", "name": "Account", "fields": ACCOUNT_FIELDS}}


@pytest.mark.parametrize("codec", [Json(), Avro({"type": "map", "values": ACCOUNTS})])
def test_a_pydantic_dataclass_in_a_plain_container_is_published_as_a_model(codec):
    accounts = {"new": [Account(userId=1)]}
    assert codec.decoder(dict[str, list[Account]])(*codec.encode(accounts)) == accounts
    with pytest.raises(ValueError, match="note"):
        codec.encode({"new": [Account(userId=1, note="private")]})


def test_a_secret_in_a_plain_container_is_refused_in_clear_words():
    with pytest.raises(ValueError, match="asterisks"):
        Json().encode([Account(userId=1, password="hunter2")])
    with pytest.raises(TypeError, match="Cannot publish this SecretStr"):
        Json().encode({"password": SecretStr("hunter2")})


class Awkward(enum.StrEnum):
    NULL = "null"
    INCHES = '12"'


@pytest.mark.parametrize("choice", Awkward)
def test_a_choice_that_looks_like_json_reads_back(choice):
    assert Json().decoder(Awkward)(*Json().encode(choice)) is choice


@pytest.mark.parametrize("value", [uuid.uuid4(), datetime.date(2030, 1, 2), pydantic.RootModel[str]("a")])
def test_an_events_data_that_is_a_json_string_reads_back(value):
    codec = CloudEvents(structured=True, type="paid", source="/shop")
    assert codec.decoder(type(value))(*codec.encode(value)) == value
