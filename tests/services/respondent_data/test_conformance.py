"""The original's own sample data, on RabbitMQ and PostgreSQL. It is not ours to ship, so it is read where it lies."""

import json
from pathlib import Path

import asyncpg
import pytest
import pytest_asyncio

from tests.outbox.fixtures import eventually
from tests.services.respondent_data.rig import channel_of, rigged

FIXTURES = Path(__file__).parents[4] / "shared" / "fixtures" / "respondent-data"
pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.xdist_group("respondent-data"),
    pytest.mark.skipif(not FIXTURES.is_dir(), reason="the original's sample data is not beside this checkout"),
]
HOUSEHOLD = "bfb5cdca-3119-4d2c-a807-51ae55443b33"


def load(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def one(name):
    return found[0] if isinstance(found := load(name), list) else found


def keys(value, prefix=""):
    items = value.items() if isinstance(value, dict) else ()
    return {path for name, inner in items for path in (prefix + name, *keys(inner, f"{prefix}{name}."))}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(places):
    products = str(FIXTURES / "reference" / "products.json")
    async with places() as (broker, store, folder), rigged(broker, store, folder, PRODUCTSJSONPATH=products) as rig:
        rig.database = await asyncpg.connect(store)
        yield rig
        await rig.database.close()


@pytest_asyncio.fixture(loop_scope="module")
async def rig(running):
    await running.drain()
    running.stubs.calls.clear()
    await running.database.execute("DELETE FROM cases; DELETE FROM uacs")
    return running


async def store_cases(rig, name):
    for case in load(f"stored/{name}"):
        await rig.send("case", case)
        await eventually(lambda id=case["id"]: rig.store.case(id))


async def store_uac(rig, name):
    return (await rig.uac(**one(f"stored/{name}") | {"questionnaireId": "0110000009"}))["uacHash"]


async def sent_like(rig, *names):
    messages = [json.loads(message.body) for message in await rig.drain()]
    for sent, sample in zip(messages, (one(f"outbound/{name}") for name in names), strict=True):
        assert sent["event"]["type"] == sample["event"]["type"] and keys(sent) >= keys(sample)
    return messages


async def test_the_platforms_own_declarations_agree_with_ours_and_its_bindings_are_there(rig):
    topology = load("reference/topology")
    with channel_of(rig.broker) as connection:
        channel = connection.channel()
        for it in topology["exchanges"]:
            channel.exchange_declare(it["name"], passive=True)
            channel.exchange_declare(it["name"], it["type"], durable=it["durable"], auto_delete=it["auto_delete"])
        for it in topology["queues"]:
            channel.queue_declare(it["name"], passive=True)
            channel.queue_declare(it["name"], durable=it["durable"], auto_delete=False, arguments=it["arguments"])
        for it in topology["bindings"]:
            if it["source"] == "events":
                channel.basic_publish("events", it["routing_key"], b"unreadable")
                _, _, body = await eventually(
                    lambda it=it: (got := channel.basic_get(f"{it['destination']}.dlq", auto_ack=True))[0] and got
                )
                assert body == b"unreadable"


async def test_inbound_samples_and_the_originals_walk_through(rig):
    uac = one("inbound/readme-uac-updated")
    for name in ("readme-uac-updated", "uac-created"):
        await rig.publish("uac", one(f"inbound/{name}"))
    for name in ("case-updated-odd-ids", "readme-case-updated"):
        await rig.publish("case", event := one(f"inbound/{name}"), content_type="application/octet-stream")
        await eventually(lambda event=event: rig.store.case(event["payload"]["collectionCase"]["id"]))
    # Had the later of the two filtered events been stored, this one would be stale.
    uac["payload"]["uac"]["questionnaireId"] = "0110000009"
    await rig.publish("uac", uac)
    await eventually(lambda: rig.stored_uac(uac["payload"]["uac"]["uacHash"]))
    view = (await rig.http.get(f"/uacs/{uac['payload']['uac']['uacHash']}")).json()
    assert (view["caseStatus"], view["questionnaireId"], view["handDelivery"]) == ("OK", "0110000009", False)
    assert keys(view) == keys(one("client/uac-linked"))
    await sent_like(rig, "respondent-authenticated")


@pytest.mark.parametrize("name", ["household", "ce", "hh-and-hi", "hh-multiple", "individual", "hi-only"])
async def test_look_ups(rig, name):
    await store_cases(rig, f"cases-{name}")
    reply = await rig.http.get("/cases/uprn/305634838282")
    if name in ("individual", "hi-only"):
        assert reply.status_code == 404
    else:
        assert reply.json()["caseId"] == HOUSEHOLD and keys(reply.json()) == keys(one("client/case-by-uprn"))


async def test_cases_with_no_type_are_found(rig):
    await store_cases(rig, "cases-no-case-type")
    for case in load("stored/cases-no-case-type"):
        assert (await rig.http.get(f"/cases/uprn/{case['address']['uprn']}")).json()["caseId"] == case["id"]


@pytest.mark.parametrize(
    ("request_name", "form", "made"),
    [("household", "h", ("HH", "HOUSEHOLD")), ("ce", "i", ("CE", "OTHER")), ("unknown-estab", "h", ("HH", "OTHER"))],
)
async def test_links(rig, request_name, form, made):
    uac_hash = await store_uac(rig, f"uac-unlinked-{form}")
    assert keys((await rig.http.get(f"/uacs/{uac_hash}")).json()) == keys(one("client/uac-unlinked"))
    await rig.drain()
    view = (await rig.http.post(f"/uacs/{uac_hash}/link", json=one(f"requests/link-{request_name}"))).json()
    assert (view["caseType"], view["estabType"]) == made
    await sent_like(rig, "new-address-reported", "questionnaire-linked", "respondent-authenticated")


async def test_a_code_that_is_already_linked_is_left_alone(rig):
    await store_cases(rig, "cases-household")
    reply = await rig.http.post(
        f"/uacs/{await store_uac(rig, 'uac-linked-h')}/link", json=one("requests/link-household")
    )
    assert (reply.json()["caseId"], await rig.events()) == (HOUSEHOLD, [])


async def test_other_requests(rig):
    view = (await rig.http.post("/cases/create", json=one("requests/case-create"))).json()
    assert (view["caseType"], view["estabType"]) == ("HH", "OTHER")
    await sent_like(rig, "new-address-reported")

    await store_cases(rig, "cases-uprn-123456")
    change = one("requests/address-change")
    assert (await rig.http.put(f"/cases/{change['caseId']}/address", json=change)).json().items() >= change.items()
    await sent_like(rig, "address-modified")
    assert (await rig.http.get(f"/uacs/{await store_uac(rig, 'uac-linked-i')}")).json()["caseId"] == change["caseId"]
    await rig.drain()

    assert (await rig.http.post("/webform", json=one("requests/webform"))).status_code == 200
    assert rig.stubs.descriptors() == []
    await rig.http.post("/surveyLaunched", json=one("requests/survey-launched"))
    assert (await sent_like(rig, "survey-launched"))[0]["event"]["channel"] == "AD"

    case = await rig.case(id=one("requests/fulfilment-sms")["caseId"])
    for channel, status in (("sms", 200), ("post", 400)):
        reply = await rig.http.post(
            f"/cases/{case['id']}/fulfilments/{channel}", json=one(f"requests/fulfilment-{channel}")
        )
        assert reply.status_code == status
    await sent_like(rig, "fulfilment-requested")


async def test_the_real_catalogue(rig):
    assert len((await rig.http.get("/fulfilments")).json()) == 124
    for region, channel in (("E", "POST"), ("W", "SMS")):
        query = {"caseType": "HH", "region": region, "deliveryChannel": channel, "productGroup": "UAC"}
        reply = await rig.http.get("/fulfilments", params=query | {"individual": "false"})
        assert reply.json() == load(f"client/fulfilments-hh-{region}-{channel}-uac".lower())


async def test_routing_keys_and_properties(rig):
    with channel_of(rig.broker) as connection:
        channel = connection.channel()
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "events", "#")
        form = one("requests/link-household")
        await rig.http.post(f"/uacs/{await store_uac(rig, 'uac-unlinked-h')}/link", json=form)
        await rig.drain()
        deliveries = [channel.basic_get(queue, auto_ack=True) for _ in range(4)][1:]
    model = "uk.gov.ons.ctp.common.event.model."
    assert [(method.routing_key, properties.headers["__TypeId__"]) for method, properties, _ in deliveries] == [
        ("event.case.address.update", f"{model}NewAddressReportedEvent"),
        ("event.questionnaire.update", f"{model}QuestionnaireLinkedEvent"),
        ("event.response.authentication", f"{model}RespondentAuthenticatedEvent"),
    ]
    for _, it, _ in deliveries:
        assert (it.delivery_mode, it.content_type, it.content_encoding) == (2, "application/json", "UTF-8")
