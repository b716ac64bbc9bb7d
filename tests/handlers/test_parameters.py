import dataclasses
import enum
import functools
import traceback
from pathlib import Path
from typing import Annotated
from urllib.error import HTTPError

import msgspec
import pydantic
import pytest

from redrive import App, BadMessage, ConfigError, Headers, Json, Message, Policy, Rejected
from redrive.brokers.records import Delivery, Shard, Tries


class Colour(enum.Enum):
    RED = "red"


class AsStruct(msgspec.Struct):
    pence: int
    colour: Colour = Colour.RED


@dataclasses.dataclass
class AsDataclass:
    pence: int
    colour: Colour = Colour.RED


class AsModel(pydantic.BaseModel):
    pence: int
    colour: Colour = Colour.RED


def call(handler, body, *, codec=None, **delivered):
    app = App("shop")
    app.consumer("orders", codec=codec or Json())(handler)
    return app.consumers[0].binding.call(Delivery(Shard("orders", 3), 9, b"k", body, [], 0, **delivered))


def decoded(kind, body, **settings):
    def handler(value):
        return value

    handler.__annotations__["value"] = kind
    return call(handler, body, **settings)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (bytes, b'{"pence": 5}'),
        (str, '{"pence": 5}'),
        (dict, {"pence": 5}),
        (dict[str, int], {"pence": 5}),
        (AsStruct, AsStruct(5)),
        (AsDataclass, AsDataclass(5)),
        (AsModel, AsModel(pence=5)),
        (AsModel | None, AsModel(pence=5)),
        ("AsStruct", AsStruct(5)),
    ],
)
def test_the_annotation_decides_how_the_body_is_decoded(kind, value):
    assert decoded(kind, b'{"pence": 5}') == value


@pytest.mark.parametrize("value", [AsStruct(5), AsDataclass(5), AsModel(pence=5), {"pence": 5, "colour": "red"}])
def test_each_kind_of_body_can_be_published(value):
    assert Json().encode(value)[0] == b'{"pence":5,"colour":"red"}'


@pytest.mark.parametrize("kind", [AsStruct, AsDataclass, AsModel])
@pytest.mark.parametrize(("field", "template"), [("pence", '{"pence":"%s"}'), ("colour", '{"pence":1,"colour":"%s"}')])
def test_a_decoding_error_names_the_field_and_not_its_value(kind, field, template):
    secret = "s3" + "cret"
    with pytest.raises(BadMessage, match=field) as raised:
        decoded(kind, (template % secret).encode())
    assert secret not in "".join(traceback.format_exception(raised.value))


class Wallet(pydantic.BaseModel, extra="forbid"):
    cards: dict[str, list[AsModel]] = pydantic.Field(alias="allCards")


def test_names_that_the_body_chose_stay_out_of_a_pydantic_error():
    with pytest.raises(BadMessage) as raised:
        decoded(Wallet, b'{"allCards": {"4111": [{"pence": []}]}, "ann@example.com": 1}')
    assert sorted(str(raised.value).split("; ")) == ["extra_forbidden at `$.*`", "int_type at `$.allCards.*.0.pence`"]


@pytest.mark.parametrize(
    ("kind", "body"), [(str, b"\xff"), (dict, b""), (dict, b"{"), (list, b"[" * 10**6), (dict, None), (bytes, None)]
)
def test_any_undecodable_body_is_a_bad_message(kind, body):
    with pytest.raises(BadMessage):
        decoded(kind, body)


def test_a_missing_body_needs_an_optional_annotation():
    assert [decoded(bytes | None, body) for body in (None, b"", b"null")] == [None, b"", b"null"]
    assert decoded(Annotated[dict | None, "an order"], None) is None


@pytest.mark.parametrize("kind", [Message | None, Annotated[Message, "the envelope"]])
def test_the_envelope_is_not_taken_for_a_body_however_it_is_annotated(kind):
    assert decoded(kind, b"1").body == b"1"


def test_a_users_codec_cannot_leak_the_body_but_can_report_an_outage():
    class Failing(Json):
        def decoder(self, kind):
            def decode(body, headers):
                raise ConnectionError if body == b"down" else ValueError(body)

            return decode

    with pytest.raises(BadMessage, match=r"^The body does not decode: ValueError$"):
        decoded(dict, b"s3cret", codec=Failing())
    with pytest.raises(ConnectionError):
        decoded(dict, b"down", codec=Failing())


@pytest.mark.parametrize(
    "error", [Rejected("The circuit is open", guard="registry", retry_after=1), HTTPError("", 401, "", {}, None)]
)
def test_a_codec_that_is_refused_a_call_does_not_make_the_message_invalid(error):
    class Refused(Json):
        def decoder(self, kind):
            def decode(body, headers):
                raise LookupError from error

            return decode

    with pytest.raises(LookupError):
        decoded(dict, b"{}", codec=Refused())


def test_parameters_come_in_any_order_and_defaults_are_left_alone():
    def handler(message: Message, prefix, order: dict, retries: int = 3, *, again: Message):
        return message, prefix, order, retries, again.attempt

    message, *rest = call(functools.partial(handler, prefix="p"), b"{}", tries=Tries(2), replayed=True)
    assert rest == ["p", {}, 3, 3]
    assert message == Message(b"{}", b"k", Headers(), "orders", 3, True, 3, 9, "orders", "orders:3:9")


def test_what_a_partial_has_bound_is_not_taken_for_the_body():
    def handler(message: Message, settings: dict):
        return settings

    assert call(functools.partial(handler, settings={"mine": 1}), b"{}") == {"mine": 1}


def test_a_default_before_the_body_is_left_alone():
    def handler(limit: int = 3, *, order: dict):
        return limit, order

    assert call(handler, b"{}") == (3, {})


def test_headers_are_an_ordered_multi_map():
    pairs = [("a", b"1"), ("b", None), ("a", b"2")]
    headers = Headers(pairs)
    assert (headers["a"], headers.get_all("a"), headers["b"], headers.get("c")) == (b"2", [b"1", b"2"], None, None)
    assert list(headers) == pairs
    with pytest.raises(KeyError):
        headers["c"]


@dataclasses.dataclass
class Upload:
    parts: list["Upload"]
    path: Path | None


def unannotated(order): ...
def undecodable_field(uploads: dict[str, Upload]): ...
def setting_or_body(message: Message, limit: int = 3): ...
def two_bodies(order: dict, other: bytes): ...
def unknown_name(order: "Missing"): ...  # noqa: F821
def undecodable(order: Policy): ...
async def generator(order: dict):
    yield


@pytest.mark.parametrize(
    ("handler", "says"),
    [
        (unannotated, "no annotation"),
        (two_bodies, "two body parameters"),
        (unknown_name, "Missing"),
        (undecodable, "cannot be decoded into"),
        (undecodable_field, "has no form for Path"),
        (setting_or_body, "cannot tell whether 'limit'"),
        (generator, "generator"),
    ],
)
def test_a_handler_that_cannot_work_is_refused_when_defined(handler, says):
    with pytest.raises(ConfigError, match=says):
        App("shop").consumer("orders")(handler)
