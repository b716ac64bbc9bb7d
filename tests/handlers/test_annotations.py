"""An annotation acts as what it names, however it and its handler are written."""

import functools
import sys
from typing import Annotated, NewType, Optional, TypeVar

import msgspec
import pytest
from typing_extensions import TypeAliasType

from redrive import App, BadMessage, ConfigError, Message
from redrive.codecs import Avro, CloudEvent, CloudEvents
from tests.handlers.test_parameters import AsModel, AsStruct, call, decoded

T = TypeVar("T")
Maybe = TypeAliasType("Maybe", T | None, type_params=(T,))
Same = TypeAliasType("Same", T, type_params=(T,))
Later = TypeAliasType("Later", "list[AsModel]")
Tree = TypeAliasType("Tree", "AsModel | list[Tree]")
PENCE = b'{"pence": 5}'


def with_type_statement(kind):
    exec("type Alias = kind", names := {"kind": kind})
    return names["Alias"]


SPELLINGS = {
    "alias": lambda kind: TypeAliasType("Alias", kind),
    "alias of alias": lambda kind: TypeAliasType("Outer", TypeAliasType("Inner", kind)),
    "generic alias": lambda kind: Maybe[kind],
    "alias of its argument": lambda kind: Same[kind],
    "NewType": lambda kind: NewType("New", kind),
    "NewType of alias": lambda kind: NewType("New", TypeAliasType("Alias", kind)),
    "Annotated": lambda kind: Annotated[kind, "a note"],
    "optional alias": lambda kind: Optional[TypeAliasType("Alias", Annotated[kind, "a note"])],  # noqa: UP045
} | ({"type statement": with_type_statement} if sys.version_info >= (3, 12) else {})


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_acts_as_what_it_names(spell):
    assert decoded(spell(bytes), b'"aGk="') == b'"aGk="'
    assert decoded(spell(str), b'"a"') == '"a"'
    assert decoded(spell(Message), PENCE).body == PENCE
    assert decoded(spell(dict | None), None) is None
    avro = Avro({"type": "record", "name": "Order", "fields": [{"name": "pence", "type": "int"}]})
    events = CloudEvents(type="paid", source="/shop")
    for kind in (dict, AsStruct, AsModel):
        assert decoded(spell(kind), PENCE) == decoded(spell(kind), b"\x0a", codec=avro) == kind(pence=5)
        assert decoded(list[spell(kind)], b"[%s]" % PENCE) == [kind(pence=5)]
        assert events.decoder(spell(CloudEvent[spell(kind)]))(*events.encode(PENCE)).data == kind(pence=5)


def test_strings_are_resolved_at_any_depth():
    assert decoded(Optional["bytes"], b'"aGk="') == b'"aGk="'
    assert decoded(Optional["Message"], b"1").body == b"1"
    for kind in (list["AsModel"], Later, Tree):
        assert decoded(kind, b"[%s]" % PENCE) == [AsModel(pence=5)]


def test_a_constraint_on_a_raw_body_is_checked():
    kind = Annotated[str, msgspec.Meta(max_length=2)]
    assert decoded(kind, b"ab") == "ab"
    with pytest.raises(BadMessage, match="length"):
        decoded(kind, b"abc")


def decorate(function):
    """The wrapper's globals lack this module's names, as those of a library's decorator do."""
    return functools.wraps(function)(eval("lambda *args, **named: f(*args, **named)", {"f": function}))


Order = AsStruct


def function(order: "Order", settings: dict | None = None):
    return order


def needs_settings(message: "Message", settings: dict):
    return msgspec.json.decode(message.body, type=Order)


class Callable:
    @decorate
    def __call__(self, order: "Order", settings=None):
        return order


@pytest.mark.parametrize(
    "handler",
    [
        decorate(functools.partial(function, settings={})),
        decorate(functools.partial(needs_settings, settings={})),
        functools.partial(decorate(functools.partial(function))),
        functools.partial(Callable(), settings={}),
        Callable(),
        Callable().__call__,
        decorate(Callable()),
    ],
)
def test_a_wrapped_handlers_annotations_are_read_where_they_were_written(handler):
    assert call(handler, PENCE) == Order(5)


def test_a_partial_of_an_async_object_is_async_and_a_generator_object_is_refused():
    class Async:
        async def __call__(self, order: dict, limit): ...

    class Generator:
        def __call__(self, order: dict):
            yield

    app = App("shop")
    app.consumer("orders")(functools.partial(Async(), limit=1))
    assert app.consumers[0].binding.is_async
    with pytest.raises(ConfigError, match="generator"):
        app.consumer("refunds")(Generator())
