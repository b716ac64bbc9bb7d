"""The running service, from outside: one suite for every store."""

import asyncio
import base64
import hmac
import re
import uuid
from datetime import UTC, datetime, timedelta
from unittest.mock import ANY

import msgspec
import pytest
import pytest_asyncio

from redrive_services.respondent_data.domain.model import Address, Case, Uac
from tests.outbox.fixtures import eventually
from tests.services.respondent_data.rig import SECRET, SERVICE_ID, THEN, address_form, new_hash, new_uprn, rigged

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.xdist_group("respondent-data"),
    pytest.mark.parametrize("places", ["sqlite", "postgres", "firestore"], indirect=True),
]
LATER, LATEST = "2021-03-21T12:00:01Z", "2021-03-21T12:00:02Z"
PHONE, IP = "447700900123", "192.0.2.47"
EMAIL = "/v2/notifications/email"
WEBFORM = {
    "category": "OTHER",
    "region": "W",
    "language": "CY",
    "name": "Ann Secret",
    "description": "Hi",
    "email": "?",
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def running(places):
    async with places() as (broker, store, folder), rigged(broker, store, folder) as rig:
        yield rig


@pytest_asyncio.fixture(loop_scope="module")
async def rig(running):
    await running.drain()
    running.stubs.calls.clear()
    running.stubs.replies.clear()
    yield running
    # Whatever the test did.
    assert not re.search(f"5ec2e7|Secret|{PHONE}|Traceback", log := running.process.log.read_text()), log


def refusal(reply):
    error = reply.json()["error"]
    assert re.fullmatch(r"20\d{15}", error["timestamp"]) and reply.headers["content-type"].startswith(
        "application/json"
    )
    return reply.status_code, error["code"], error["message"]


async def link(rig, uac, form):
    return await rig.http.post(f"/uacs/{uac['uacHash']}/link", json=form)


async def order(rig, case, channel, *codes, **fields):
    body = {"caseId": case["id"], "fulfilmentCodes": codes, "dateTime": "2021-03-21T12:00:00.123456+00:00", **fields}
    return await rig.http.post(f"/cases/{case['id']}/fulfilments/{channel}", json=body)


async def test_a_linked_code_opens_its_case(rig):
    case = await rig.case({"estabType": "transient persons"}, collectionExerciseId="x", handDelivery="true")
    uac = await rig.uac(caseId=case["id"], active="FALSE")
    reply = await rig.http.get(f"/uacs/{uac['uacHash']}", auth=("admin", "secret"))
    assert reply.headers["content-type"] == "application/json"
    assert reply.json() == {
        "uacHash": uac["uacHash"],
        "active": False,
        "questionnaireId": "0120000007",
        "formType": "H",
        "caseStatus": "OK",
        "caseId": case["id"],
        "caseType": "HH",
        "collectionExerciseId": "x",
        "region": "E",
        "handDelivery": True,
        "estabType": "transient persons",
        "address": {"uprn": case["address"]["uprn"], "addressLine1": "9 Secret Lane", "townName": "Upton"}
        | {"addressLine2": None, "addressLine3": None, "postcode": "UP1 1UP"},
    }
    (message,) = await rig.drain()
    assert message.headers["__TypeId__"] == b"uk.gov.ons.ctp.common.event.model.RespondentAuthenticatedEvent"
    sent = msgspec.json.decode(message.body)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", sent["event"].pop("dateTime"))
    assert uuid.UUID(sent["event"].pop("transactionId"))
    assert sent == {
        "event": {"type": "RESPONDENT_AUTHENTICATED", "source": "RESPONDENT_HOME", "channel": "RH"},
        "payload": {"response": {"questionnaireId": "0120000007", "caseId": case["id"]}},
    }


async def test_a_code_with_no_stored_case_is_unlinked_and_an_unknown_one_is_not_found(rig):
    for case_id in (None, "", "not-stored"):
        view = (await rig.http.get(f"/uacs/{(await rig.uac(caseId=case_id))['uacHash']}")).json()
        assert (view["caseStatus"], view["active"], view["handDelivery"]) == ("UNLINKED", True, False)
        assert [view[name] for name in ("caseId", "caseType", "region", "estabType", "address")] == [None] * 5
    for unknown in (new_hash(), "__a__", "%00", "a" * 2000):
        not_found = (404, "RESOURCE_NOT_FOUND", "Failed to retrieve UAC")
        assert refusal(await rig.http.get(f"/uacs/{unknown}")) == not_found
        assert refusal(await link(rig, {"uacHash": unknown}, address_form())) == not_found
    assert await rig.events() == [("RESPONDENT_AUTHENTICATED", {"questionnaireId": "0120000007", "caseId": None})] * 3


async def test_an_address_resolves_to_its_latest_valid_case(rig):
    at = {"uprn": new_uprn()}
    await rig.case(at, createdDateTime=None)
    await rig.case(at, id=f"b{at['uprn']}", createdDateTime=LATER)
    await rig.case(at | {"estabType": "low/medium secure mental health"}, id=f"a{at['uprn']}", createdDateTime=LATER)
    await rig.case(at, caseType="HI", createdDateTime=LATEST)
    invalid = await rig.case(at, addressInvalid=True, createdDateTime=LATEST)
    found = (await rig.http.get(f"/cases/uprn/000{at['uprn']}")).json()
    assert (found["caseId"], found["estabType"]) == (f"a{at['uprn']}", "LOW_OR_MEDIUM_SECURE_MENTAL_HEALTH")
    found = (await rig.http.post("/cases/create", json=address_form(uprn=int(at["uprn"])))).json()
    assert (found["caseId"], found["estabType"]) == (invalid["id"], "HOUSEHOLD")
    assert refusal(await rig.http.get("/cases/uprn/1")) == (404, "RESOURCE_NOT_FOUND", "Failed to retrieve Case")
    assert await rig.events() == []


async def test_fifty_concurrent_creates_make_one_case(rig):
    form = address_form(estabType="care home")
    replies = await asyncio.gather(*(rig.http.post("/cases/create", json=form) for _ in range(50)))
    (case,) = await rig.store.cases_at(form["uprn"])
    lines = {name: form.get(name) for name in ("addressLine1", "addressLine2", "addressLine3", "townName", "postcode")}
    address = lines | {"uprn": form["uprn"], "region": "E", "addressType": "CE", "addressLevel": "E"}
    view = address | {"caseId": case.id, "caseRef": None, "caseType": "CE", "estabType": "CARE_HOME"}
    assert [reply.json() for reply in replies] == [view] * 50
    address |= {"estabType": "CARE HOME"} | dict.fromkeys(("latitude", "longitude", "estabUprn", "organisationName"))
    reported = {"id": case.id, "caseType": "CE", "survey": "CENSUS", "ceExpectedCapacity": 1, "address": address}
    reported |= dict.fromkeys(("organisationName", "fieldCoordinatorId", "fieldOfficerId"))
    reported["collectionExerciseId"] = "34d7f3bb-91c9-45d0-bb2d-90afce4fc790"
    assert await rig.events() == [("NEW_ADDRESS_REPORTED", {"sourceCaseId": None, "collectionCase": reported})]


async def test_addresses_with_no_uprn_share_a_case_only_if_their_text_is_the_same(rig):
    async def create(**fields):
        return (await rig.http.post("/cases/create", json=address_form(**fields))).json()["caseId"]

    home = await create(uprn="")
    assert await create(uprn=0, townName=" UPTON") == home != await create(uprn=" ", addressLine2="Flat 2")
    assert (await link(rig, await rig.uac(), address_form(uprn=""))).json()["caseId"] == home
    individual = await rig.uac(formType="I")
    for line in ("Flat 2", None, "Flat 3"):
        view = (await link(rig, individual, address_form(uprn="", addressLine2=line))).json()
        assert view["address"]["addressLine2"] == line
    assert (await rig.http.get("/cases/uprn/0")).status_code == 404
    await order(rig, {"id": home}, "post", "FORM_H_E")
    assert ("uprn", home) in rig.stubs.descriptors()[0][0]


async def test_linking_an_individual_to_a_new_household_happens_once(rig):
    uac, form = await rig.uac(formType="I"), address_form()
    views = [reply.json() for reply in await asyncio.gather(*(link(rig, uac, form) for _ in range(4)))]
    assert views == [views[0]] * 4 and (views[0]["caseType"], views[0]["caseStatus"]) == ("HI", "OK")
    household, individual = (await rig.http.get(f"/cases/uprn/{form['uprn']}")).json()["caseId"], views[0]["caseId"]
    reported, *rest = await rig.events()
    assert reported[0] == "NEW_ADDRESS_REPORTED" and reported[1]["collectionCase"]["ceExpectedCapacity"] is None
    qid = {"questionnaireId": "0120000007"}
    assert rest == [
        ("QUESTIONNAIRE_LINKED", qid | {"caseId": household, "individualCaseId": individual}),
        ("RESPONDENT_AUTHENTICATED", qid | {"caseId": individual}),
    ]
    address = (await rig.store.case(individual)).address
    assert (address.address_type, address.address_level, address.estab_type) == ("HI", "U", "HOUSEHOLD")


async def test_a_form_links_only_to_its_own_types_of_case(rig):
    allowed = {("H", "HH"), ("H", "SPG"), ("I", "HH"), ("I", "SPG"), ("I", "CE"), ("C", "CE")}
    for form_type in ("H", "I", "C", "X", None):
        uac = await rig.uac(formType=form_type, active=False)
        for case_type in ("HH", "SPG", "CE"):
            reply = await link(rig, uac, form := address_form(estabType="?", addressType=case_type))
            cases = [case for case in await rig.store.cases_at(form["uprn"]) if case.case_type != "HI"]
            if (form_type, case_type) in allowed:
                assert [case.address.address_level for case in cases] == ["E" if form_type == "C" else "U"]
                assert (await link(rig, uac, form)).json() == reply.json()
            else:
                message = f"Case and UAC incompatible: {form_type or 'null'}, {case_type}"
                assert (refusal(reply), cases) == ((400, "BAD_REQUEST", message), [])
    assert len(await rig.events()) == 3 * len(allowed)


async def test_a_stale_event_changes_nothing_and_one_without_a_case_keeps_the_link(rig):
    async def comes_to_be(**fields):
        stored = await rig.stored_uac(uac["uacHash"])
        return all(getattr(stored, name) == value for name, value in fields.items())

    uac = await rig.uac()
    linked = (await link(rig, uac, address_form())).json()["caseId"]
    await rig.send("uac", uac | {"active": False}, LATER)
    await rig.send("uac", uac | {"caseId": "stale"}, THEN)
    await rig.send("uac", uac | {"active": False, "formType": "I"}, LATER)
    await eventually(lambda: comes_to_be(form_type="I"))
    assert await comes_to_be(active="false", case_id=linked)

    case = msgspec.structs.replace(await rig.store.case(linked), case_ref="new")
    await rig.store.put_cases([(case, 2)])
    await rig.store.put_cases([(msgspec.structs.replace(case, case_ref="stale"), 1)])
    assert await rig.store.case(linked) == case

    await rig.send("uac", uac | {"formType": "future"}, "2999-01-01T00:00:00Z")
    await rig.send("uac", uac | {"formType": "soon"}, (datetime.now(UTC) + timedelta(hours=1)).isoformat())
    await eventually(lambda: comes_to_be(form_type="soon"))
    await rig.send("uac", uac | {"formType": "undated"}, None)
    await eventually(lambda: comes_to_be(form_type="undated"))


async def test_linking_never_undoes_a_concurrent_deactivation(rig):
    async def race():
        uac = await rig.uac()
        used = msgspec.structs.replace(await rig.stored_uac(uac["uacHash"]), active="false")
        linking = asyncio.ensure_future(link(rig, uac, address_form()))
        await rig.send("uac", msgspec.to_builtins(used), LATER)
        expected = msgspec.structs.replace(used, case_id=(await linking).json()["caseId"])

        async def has_both():
            return await rig.stored_uac(uac["uacHash"]) == expected

        await eventually(has_both)

    await asyncio.gather(*(race() for _ in range(8)))


async def test_odd_stored_data_gives_no_server_error(rig):
    odd = await rig.case({"uprn": "XXXX", "region": "S"}, id=new_uprn(), collectionExerciseId="n6")
    view = (await rig.http.get(f"/uacs/{(await rig.uac(caseId=odd['id']))['uacHash']}")).json()
    assert (view["caseId"], view["address"]["uprn"]) == (odd["id"], "XXXX")
    untyped = await rig.case(caseType=None)
    view = (await rig.http.get(f"/cases/uprn/{untyped['address']['uprn']}")).json()
    assert (view["caseType"], view["estabType"]) == (None, "OTHER")
    reply = await link(rig, await rig.uac(), address_form(uprn=untyped["address"]["uprn"]))
    assert refusal(reply)[2] == "Case and UAC incompatible: H, null"
    for region in ("S", None):
        reply = await order(rig, await rig.case({"region": region}), "post", "FORM_H_E")
        assert refusal(reply) == (400, "BAD_REQUEST", "Compatible product cannot be found")


async def test_events_that_can_never_be_stored_are_dead_lettered_at_once_and_continuation_forms_dropped(rig):
    good = {"uacHash": new_hash(), "questionnaireId": "11"}
    hopeless = [
        b"5ec2e7 is not JSON",
        b"[" * 100_000,
        b"\xff",
        {"payload": {"uac": good}},
        {"event": {}, "payload": {"collectionCase": {"id": "1"}}},
        {"event": {"type": "Secret"}, "payload": {"uac": good}},
        {"event": {"dateTime": "Secret"}, "payload": {"uac": good}},
        *({"event": {}, "payload": {"uac": {"uacHash": key}}} for key in (None, "", "5ec2e7/a", "5ec2e7\0")),
    ]
    for body in hopeless:
        await rig.publish("uac", body)
    if rig.routes:
        hopeless.append({"event": {}, "payload": {"uac": good}})
        await rig.publish("uac", hopeless[-1], content_type="text/plain")
    await rig.send("uac", dropped := {"uacHash": new_hash(), "questionnaireId": "140"})
    await rig.send("uac", {"uacHash": dropped["uacHash"], "formType": "older"}, "2000-01-01T00:00:00Z")
    await rig.uac(**good)
    assert (await eventually(lambda: rig.stored_uac(dropped["uacHash"]))).form_type == "older"
    assert "Dropped a UAC whose questionnaire id starts with 14," in rig.process.log.read_text()
    await eventually(lambda: rig.process.log.read_text().count("failed after 1 try") == len(hopeless))

    async def all_arrived():
        return len(await rig.dead_letters("uac")) == len(hopeless)

    await eventually(all_arrived)


async def test_an_address_change_is_reported_and_not_stored(rig):
    case = await rig.case({"addressLine2": "Old", "estabType": "HOTEL"})
    uprn, path = case["address"]["uprn"], f"/cases/{case['id']}/address"
    form = {"caseId": case["id"].upper(), "uprn": uprn, "addressLine1": 12, "postcode": ""}
    lines = {"addressLine1": "12", "addressLine2": None, "addressLine3": None, "townName": None, "postcode": ""}
    assert (await rig.http.put(path, json=form)).json().items() >= (lines | {"estabType": "HOTEL"}).items()
    assert (await rig.store.case(case["id"])).address.address_line2 == "Old"
    original = {"addressLine3": None, "organisationName": None} | case["address"]
    about = {"id": case["id"], "caseType": None, "ceExpectedCapacity": None}
    modification = {"collectionCase": about, "originalAddress": original, "newAddress": original | lines}

    other = str(uuid.uuid4())
    assert "must be matching" in refusal(await rig.http.put(path, json=form | {"uprn": "1"}))[2]
    assert "does not match" in refusal(await rig.http.put(path, json=form | {"caseId": other}))[2]
    reply = await rig.http.put(f"/cases/{other}/address", json=form | {"caseId": other})
    assert refusal(reply) == (404, "RESOURCE_NOT_FOUND", "Failed to retrieve Case for caseId: {}")
    assert await rig.events() == [("ADDRESS_MODIFIED", modification)]


async def test_each_code_ordered_is_limited_and_then_requested(rig):
    case = await rig.case()
    reply = await order(rig, case, "sms", "CODE_SMS_I_E", "CODE_SMS_H_E", "CODE_SMS_I_E", telNo=PHONE, clientIP=IP)
    assert (reply.status_code, reply.content) == (200, b"")
    sms, uprn, phone = ("deliveryChannel", "SMS"), ("uprn", case["address"]["uprn"]), ("telNo", PHONE)
    kind = [sms, ("productGroup", "UAC"), ("individual", "true"), ("caseType", "HH")]
    individual = [[*kind, uprn], [*kind, phone], [sms, uprn], [sms, phone], [sms, ("ipAddress", IP)]]
    assert rig.stubs.descriptors() == [individual, ANY, individual]
    contact = {"title": None, "forename": None, "surname": None, "telNo": PHONE}
    events = await rig.events()
    common = {"caseId": case["id"], "individualCaseId": ANY, "contact": contact}
    assert events == [("FULFILMENT_REQUESTED", common | {"fulfilmentCode": f"CODE_SMS_{it}_E"}) for it in "IHI"]
    first, second, third = (request["individualCaseId"] for _, request in events)
    assert second is None and uuid.UUID(first) != uuid.UUID(third)

    rig.stubs.calls.clear()
    await order(rig, case, "post", "FORM_I_E", title=None, forename="Ann", surname="Secret", clientIP="")
    assert [[len(entries) for entries in call] for call in rig.stubs.descriptors()] == [[5, 2]]
    assert (await rig.events())[0][1]["contact"] == {
        "title": None,
        "forename": "Ann",
        "surname": "Secret",
        "telNo": None,
    }


async def test_a_refused_order_sends_nothing(rig):
    case, unknown = await rig.case(), {"id": str(uuid.uuid4())}
    assert refusal(await order(rig, unknown, "post", "FORM_H_E"))[::2] == (404, f"Case not found: {unknown['id']}")
    for code in ("FORM_H_W", "CODE_SMS_H_E", "NONE"):
        assert refusal(await order(rig, case, "post", "FORM_H_E", code))[2] == "Compatible product cannot be found"
    assert (
        "'forename' and 'surname'" in refusal(await order(rig, case, "post", "FORM_I_E", forename="A", surname=" "))[2]
    )
    assert rig.stubs.calls == []
    rig.stubs.replies["/json"] = [200, 429]  # Whose body is not JSON.
    assert refusal(await order(rig, case, "post", *["FORM_H_E"] * 3))[:2] == (429, "TOO_MANY_REQUESTS")
    assert (len(rig.stubs.calls), await rig.events()) == (2, [])


async def test_a_launch_is_announced_unless_the_limiter_refuses_it(rig):
    launch = {"questionnaireId": "01", "caseId": str(uuid.uuid4())}
    rig.stubs.replies["/json"] = [500, 429]
    for agent, address, status in (("7", IP, 200), ("8", IP, 429), ("", "::1", 200)):
        reply = await rig.http.post("/surveyLaunched", json=launch | {"agentId": agent, "clientIP": address})
        assert reply.status_code == status
    assert rig.stubs.descriptors() == [[[("request", "EQLAUNCH"), ("modulo", "7")]]] * 2
    sent = [msgspec.json.decode(message.body) for message in await rig.drain()]
    assert [(it["event"]["channel"], it["payload"]["response"]) for it in sent] == [
        ("AD", launch | {"agentId": "7"}),
        ("RH", launch | {"agentId": ""}),
    ]


async def test_a_web_form_goes_by_email(rig):
    assert (await rig.http.post("/webform", json=WEBFORM | {"clientIP": IP})).status_code == 200
    assert rig.stubs.descriptors() == [[[("request", "WEBFORM"), ("ipAddress", IP)]]]
    path, email, authorization = rig.stubs.calls[1]
    details = {"full_name": "Ann Secret", "email": "?", "region": "W", "category": "OTHER", "description": "Hi"}
    assert (path, email["email_address"], email["template_id"]) == (EMAIL, "cy@example.com", "dummy-id")
    assert email["personalisation"] == {f"respondent_{name}": value for name, value in details.items()}
    signed, _, signature = authorization.removeprefix("Bearer ").rpartition(".")
    assert base64.urlsafe_b64decode(signature + "==") == hmac.digest(SECRET.encode(), signed.encode(), "sha256")
    assert msgspec.json.decode(base64.urlsafe_b64decode(signed.split(".")[1] + "==")) == {"iss": SERVICE_ID, "iat": ANY}

    rig.stubs.replies[EMAIL] = [200]
    failed = (500, "SYSTEM_ERROR", "The request failed on the server. The cause is in its log.")
    assert refusal(await rig.http.post("/webform", json=WEBFORM)) == failed
    assert (len(rig.stubs.calls), await rig.events()) == (3, [])


async def test_malformed_requests_are_refused(rig):
    incorrect = (400, "VALIDATION_FAILED", "Provided json is incorrect.")
    for path in ("/cases/uprn/x", "/cases/uprn/-1", f"/cases/uprn/{10**13}", "/fulfilments?caseType=HI"):
        assert refusal(await rig.http.get(path)) == incorrect
    assert refusal(await rig.http.put("/cases/7/address", json={})) == incorrect
    json, case = {"content-type": "application/json"}, {"id": str(uuid.uuid4())}
    replies = [await rig.http.post("/cases/create", content=it, headers=json) for it in (b"", b"[]", b"[" * 50_000)]
    for fault in ({"region": "e"}, {"postcode": None}, {"uprn": 1.5}, {"uprn": True}, {"townName": {}}):
        replies.append(await rig.http.post("/cases/create", json=address_form(**fault)))
    replies += [await order(rig, case, "sms", "A", telNo=number) for number in ("07700900123", f"{PHONE}\n")]
    replies += [await order(rig, case, "post", *codes) for codes in ([], [""], [None], ["A"] * 101)]
    replies += [await order(rig, case, "post", "A", **fault) for fault in ({"title": "x" * 13}, {"dateTime": "noon"})]
    for reply in replies:
        assert refusal(reply)[:2] == incorrect[:2] and refusal(reply)[2].startswith(f"{incorrect[2]} Caused by: ")

    assert refusal(await rig.http.post("/webform", json=WEBFORM | {"description": "x" * 70_000}))[0] == 413
    assert refusal(await rig.http.delete("/cases/create"))[0] == 405
    assert refusal(await rig.http.post("/cases/create", data={"a": "b"}))[0] == 415
    for path in ("/nowhere", "/openapi.json", "/schema/openapi.json"):
        assert (await rig.http.get(path)).json().keys() == {"timestamp", "status", "error", "message", "path"}


async def test_products_info_and_health(rig):
    query = "caseType=CE&region=W&deliveryChannel=POST&individual=True&productGroup=QUESTIONNAIRE&other=1"
    assert [it["language"] for it in (await rig.http.get(f"/fulfilments?{query}")).json()] == ["E", "W"]
    assert (await rig.http.get("/fulfilments?productGroup=INVITE&deliveryChannel=SMS&region=")).json() == []
    info = (await rig.http.get("/info")).json()
    assert info["name"] == "rhsvc" and info.keys() == {"name", "version", "origin", "commit", "branch", "built"}
    assert (await rig.http.get("/health")).json() == {"status": "UP"}
    assert (await rig.http.head("/health")).status_code == 200


async def test_a_case_follows_its_address_and_type(rig):
    async def ids_at(uprn):
        return {case.id for case in await rig.store.cases_at(uprn) if case.case_type != "HI"}

    old, new = new_uprn(), "9999999999999"
    neighbour = await rig.case({"uprn": str(int(old) + 1)})
    staying, moving = [await rig.store.case((await rig.case({"uprn": old}))["id"]) for _ in range(2)]
    await rig.store.put_cases([(staying, None)])
    assert await ids_at(old) == {staying.id, moving.id}
    moving.address.uprn = new
    for case_type, found in (("HH", {moving.id}), ("HI", set()), ("CE", {moving.id})):
        await rig.store.put_cases([(msgspec.structs.replace(moving, case_type=case_type), None)])
        assert (await ids_at(old), await ids_at(new)) == ({staying.id}, found)
    assert await ids_at(neighbour["address"]["uprn"]) == {neighbour["id"]}


async def test_a_code_opens_its_case_whichever_comes_first_and_wherever_the_case_goes(rig):
    async def opens(uac_hash):
        return (await rig.store.uac(uac_hash))[1]

    # These two have one CRC-32, by which SQLite's store places them.
    early, late = (Uac(word, case_id=str(uuid.uuid4())) for word in ("plumless", "buckeroo"))
    first, second = (Case(uac.case_id, address=Address(uprn=new_uprn())) for uac in (early, late))
    await rig.store.put_uacs([(early, 1)])
    assert await rig.store.uac("buckeroo") == (None, None)
    for case in (first, second):
        await rig.store.put_cases([(case, 1)])
    await rig.store.put_uacs([(late, 1)])
    assert (await opens("plumless"), await opens("buckeroo")) == (first, second)

    for address in (Address(uprn=new_uprn()), Address()):
        first.address = address
        await rig.store.put_cases([(first, 1)])
        await rig.store.put_uacs([(Uac("plumless"), 1)])
        assert await opens("plumless") == first
    for case_id, case in ((second.id, second), ("not-stored", None)):
        await rig.store.put_uacs([(Uac("plumless", case_id=case_id), 1)])
        assert await opens("plumless") == case


async def test_a_links_events_share_a_key_and_so_keep_their_order(rig):
    form = address_form()
    await link(rig, await rig.uac(formType="I"), form)
    household = (await rig.http.get(f"/cases/uprn/{form['uprn']}")).json()["caseId"]
    assert [message.key for message in await rig.drain()] == [household.encode()] * 3


async def test_only_a_households_individual_gets_a_case_id_with_an_order(rig):
    await order(rig, await rig.case(caseType="CE"), "sms", "CODE_SMS_I_E", telNo=PHONE)
    assert [request["individualCaseId"] for _, request in await rig.events()] == [None]
