import json
from dataclasses import dataclass
from datetime import UTC, datetime

import pika
import pytest
from cloudevents.core.bindings import amqp, rabbitmq
from cloudevents.core.bindings import kafka as sdk
from cloudevents.core.v1.event import CloudEvent as SdkEvent

from redrive import BadMessage
from redrive.codecs import Avro, CloudEvent, CloudEvents, NotACloudEvent
from tests.scenarios.conftest import HARNESSES, broker  # noqa: F401
from tests.scenarios.waiting import until

TIME = datetime(2030, 1, 2, 3, 4, 5, 123456, UTC)
REQUIRED = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "paid"}
ATTRIBUTES = REQUIRED | {"time": TIME, "subject": "é", "datacontenttype": "application/json", "dataschema": "urn:a"}
MODES = pytest.mark.parametrize("structured", [False, True])


@dataclass
class Order:
    pence: int


def binary(body=b'{"pence": 1}', **changes):
    values = {name: value.encode() for name, value in REQUIRED.items()} | changes
    return body, [(f"ce_{name}", value) for name, value in values.items()]


def envelope(body=None, **changes):
    body = body or json.dumps(REQUIRED | {"data": {"pence": 1}} | changes).encode()
    return body, [("content-type", b"Application/CloudEvents+json; charset=utf-8")]


def read(message, kind=CloudEvent[Order]):
    return CloudEvents().decoder(kind)(*message)


@pytest.mark.parametrize("write", [sdk.to_binary_event, sdk.to_structured_event])
def test_it_reads_what_the_sdk_writes(write):
    record = write(SdkEvent(ATTRIBUTES | {"tenant": "t"}, {"pence": 5}))
    message = record.value, list(record.headers.items())
    assert read(message) == CloudEvent(**ATTRIBUTES, data=Order(5), extensions={"tenant": "t"})
    assert read(message, Order) == Order(5)
    assert read(message, CloudEvent[Order] | None).data == Order(5)
    assert read(message, CloudEvent).data == {"pence": 5}


@pytest.fixture
def harness(request, tmp_path):
    return HARNESSES["rabbitmq"](request, tmp_path)


async def test_it_reads_what_the_sdks_rabbitmq_and_amqp_bindings_send_through_rabbitmq(broker):  # noqa: F811
    app, events, attributes = broker.app(), [], ATTRIBUTES | {"time": TIME.replace(microsecond=123000)}
    event = SdkEvent(attributes | {"tenant": "t"}, {"pence": 5})
    sent = [
        (it.headers, it.content_type, it.body)
        for it in (rabbitmq.to_binary_event(event), rabbitmq.to_structured_event(event))
    ]
    message = amqp.to_binary_event(event)
    for separator in "_:":
        headers = {name.replace("_", separator): value for name, value in message.application_properties.items()}
        sent.append((headers, message.properties["content-type"], message.application_data))

    @app.consumer(broker.topic, codec=CloudEvents())
    async def handle(event: CloudEvent[Order]):
        events.append(event)

    async with broker.running(app):
        with pika.BlockingConnection(pika.URLParameters(broker.url)) as connection:
            for headers, content_type, body in sent:
                properties = pika.BasicProperties(content_type=content_type, headers=headers)
                connection.channel().basic_publish(broker.topic, "", body, properties)
        await until(lambda: len(events) == len(sent))
    assert events == [CloudEvent(**attributes, data=Order(5), extensions={"tenant": "t"})] * 4


@MODES
@pytest.mark.parametrize("data", ["123", "hello", b"123", b"\xff", {"a": 1}])
def test_data_with_no_annotation_is_read_by_its_content_type(structured, data):
    assert read(CloudEvents(structured=structured, type="a", source="b").encode(data), CloudEvent).data == data


@MODES
@pytest.mark.parametrize("data", ["", b""])
def test_empty_data_reads_back(structured, data):
    assert read(CloudEvents(structured=structured, type="a", source="b").encode(data), type(data)) == data


@MODES
def test_the_sdk_reads_what_it_writes(structured):
    event = CloudEvent(**ATTRIBUTES, data=Order(5), extensions={"tenant": "t"})
    body, headers = CloudEvents(structured=structured).encode(event)
    assert ("ce_id" in dict(headers)) != structured
    found = sdk.from_kafka_event(sdk.KafkaMessage(dict(headers), None, body))
    assert (found.get_attributes(), found.get_data()) == (ATTRIBUTES | {"tenant": "t"}, {"pence": 5})


@MODES
@pytest.mark.parametrize(
    ("data", "content_type"),
    [
        (Order(1), "application/json"),
        ('say "é"', "text/plain; charset=UTF-8"),
        (b"\xff\x00", "application/octet-stream"),
    ],
)
def test_bare_data_gets_its_attributes(structured, data, content_type):
    codec = CloudEvents(structured=structured, type="paid", source="/shop")
    first, second = (read(codec.encode(data), CloudEvent[type(data)]) for _ in range(2))
    assert (first.data, first.datacontenttype, first.type, first.source) == (data, content_type, "paid", "/shop")
    assert first.id != second.id
    assert first.time.utcoffset() is not None


@MODES
def test_the_data_may_have_a_codec_of_its_own(structured):
    avro = Avro({"type": "record", "name": "Order", "fields": [{"name": "pence", "type": "int"}]})
    codec = CloudEvents(avro, structured=structured, type="paid", source="/shop")
    assert read(codec.encode(Order(1)), bytes) == b"\x02"
    assert codec.decoder(Order)(*codec.encode(Order(1))) == Order(1)


@MODES
def test_an_event_may_have_no_data_if_the_annotation_says_so(structured):
    message = CloudEvents(structured=structured).encode(CloudEvent(type="paid", source="/shop", data=None))
    assert read(message, CloudEvent[Order | None]).data is None
    with pytest.raises(BadMessage, match="no data"):
        read(message)


def test_it_reads_what_java_writes():
    assert read(binary(time=b"2030-01-02T04:04:05.123456001+01:00")).time == TIME
    assert read(envelope(data='{"pence": 2}', subject=None)).data == Order(2)
    assert read(binary(datacontenttype=b"text/xml")).datacontenttype is None


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (binary(time=b"SECRET"), "$.time"),
        (binary(time=b"2030-01-02T03:04:05"), "$.time"),
        (binary(subject=b"SECRET\xff"), "UTF-8"),
        (binary(id=b""), "$.id"),
        (binary(b'{"pence": "SECRET"}'), "$.pence"),
        (envelope(b"SECRET"), "envelope"),
        (envelope(b'["SECRET"]'), "envelope"),
        (envelope(id=None), "`id`"),
        (envelope(type=["SECRET"]), "$.type"),
        (envelope(tenant={"SECRET": 1}), "$.extensions"),
        (envelope(data=None, data_base64="SECRET!"), "envelope"),
        (envelope(data_base64="AA=="), "both"),
    ],
)
def test_a_fault_is_named_without_its_value(message, words):
    with pytest.raises(BadMessage) as caught:
        read(message)
    assert type(caught.value) is BadMessage
    assert words in str(caught.value)
    assert "SECRET" not in str(caught.value)


def test_a_plain_message_is_told_apart():
    with pytest.raises(NotACloudEvent, match=r"no header ce_id\."):
        read(binary(id=None))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"id": ""}, "must not be empty"),
        ({"time": datetime(2030, 1, 1)}, "time zone"),
        ({"extensions": {"type": "other"}}, "cannot name"),
        ({"extensions": {"Trace-Id": "a"}}, "cannot name"),
        ({"data": b'1, "type": "other"', "datacontenttype": "application/json"}, "malformed"),
    ],
)
def test_an_event_that_others_could_not_read_is_not_written(changes, words):
    with pytest.raises(ValueError, match=words):
        CloudEvents(structured=True).encode(CloudEvent(**REQUIRED | {"data": 1} | changes))


def test_bare_data_needs_a_type_and_a_source():
    with pytest.raises(TypeError, match="type= and source="):
        CloudEvents(type="paid").encode({})
