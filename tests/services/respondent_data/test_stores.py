"""What is particular to each store, and the service when its store fails."""

import asyncio
import json
import logging
import os
import uuid
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial

import asyncpg
import httpx
import pytest

from redrive import App, ConfigError, Message, ServiceOptions, Unavailable
from redrive_services.common.urls import PostgresUrl
from redrive_services.respondent_data import service
from redrive_services.respondent_data.domain import linking
from redrive_services.respondent_data.domain.forms import AddressForm
from redrive_services.respondent_data.domain.reading import read
from redrive_services.respondent_data.stores import open_store
from redrive_services.respondent_data.stores.firestore import FirestoreStore
from redrive_services.respondent_data.tools.unsent import send_backup
from tests.outbox.firestore_standin import client_for
from tests.outbox.fixtures import eventually
from tests.services.respondent_data.rig import THEN, address_form, environment


@pytest.fixture
def configure(monkeypatch, tmp_path):
    def configure(firestore, **settings):
        quick = {"CLOUDSTORAGE_BACKOFF_INITIAL": "0", "MESSAGING_UACCASELISTENER_PROCESSINGBACKOFF_INITIAL": "1"}
        places = {"GOOGLE_CLOUD_PROJECT": firestore.project, "REDRIVE_BROKER": f"sqlite:///{tmp_path}/broker.db"}
        monkeypatch.delenv("REDRIVE_STORE", raising=False)
        for name, value in environment(**quick | places | settings).items():
            monkeypatch.setenv(name, value)

    return configure


@asynccontextmanager
async def running():
    built = service(ServiceOptions())
    client = httpx.AsyncClient(transport=httpx.ASGITransport(built.web), base_url="http://127.0.0.1")
    async with built.app.running(built.broker) as runtime, client:

        async def send(kind, payload):
            await built.app.publish(f"case.rh.{kind}", {"event": {"dateTime": THEN}, "payload": payload})
            await runtime.until_idle()

        yield send, client


async def documents(firestore, suffix):
    found = await client_for(firestore.project).collection(f"{firestore.project}-{suffix}").get()
    return {document.id: document.to_dict() for document in found}


def lines(caplog):
    return [record.getMessage() for record in caplog.records if record.name.startswith("redrive")]


async def test_firestore_holds_the_originals_collections_and_shapes(firestore, configure):
    configure(firestore, CLOUD_STORAGE_UAC_SCHEMA_NAME="Codes", HOSTNAME="pod-1")
    async with running() as (send, client):
        await send("uac", {"uac": {"uacHash": "h", "active": True, "region": "E"}})
        await send("case", {"collectionCase": {"id": "c", "createdDateTime": 1500, "ceExpectedCapacity": "3"}})
        assert await documents(firestore, "codes") == {
            "h": {"uacHash": "h", "active": "true", "questionnaireId": None, "caseId": None, "formType": None}
        }
        await client_for(firestore.project).document(f"{firestore.project}-codes/old").set({"caseId": ""})
        assert (await client.get("/uacs/old")).json()["caseStatus"] == "UNLINKED"
    address = "addressLine1 addressLine2 addressLine3 townName postcode region uprn estabType organisationName latitude"
    assert (await documents(firestore, "case"))["c"] == {
        **dict.fromkeys(("caseRef", "caseType", "survey", "collectionExerciseId", "actionableFrom")),
        "id": "c",
        "handDelivery": False,
        "addressInvalid": False,
        "ceExpectedCapacity": 3,
        "createdDateTime": datetime.fromtimestamp(1.5, UTC),
        "address": dict.fromkeys(f"{address} longitude estabUprn addressType addressLevel".split()),
        "contact": dict.fromkeys(("title", "forename", "surname", "telNo")),
    }
    ((id, check),) = (await documents(firestore, "datastore-startup-check")).items()
    assert id == f"{check['timestamp']}-pod-1" and check["hostname"] == "pod-1"


async def test_a_failed_start_up_check_stops_the_service(faulty_firestore, configure):
    configure(faulty_firestore)
    faulty_firestore.standin.fail("Commit", "PERMISSION_DENIED", 1)
    with pytest.raises(ConfigError, match=r"start-up check.*PermissionDenied"):
        async with running():
            pass


async def test_contention_is_retried_inside_each_try_with_one_log_line(faulty_firestore, configure, caplog):
    configure(faulty_firestore)
    caplog.set_level(logging.DEBUG, "redrive")
    standin = faulty_firestore.standin
    async with running() as (send, client):
        caplog.clear()
        standin.fail("Commit", "ABORTED", 29, about="5ec2e7")
        await send("uac", {"uac": {"uacHash": "5ec2e7"}})
        (line,) = lines(caplog)
        assert [record.levelname for record in caplog.records if record.getMessage() == line] == ["WARNING"]
        assert "succeeded after 30 tries" in line and list(await documents(faulty_firestore, "uac")) == ["5ec2e7"]

        caplog.clear()
        standin.fail("Commit", "ABORTED", 100, about="5ec2e7")
        await send("uac", {"uac": {"uacHash": "5ec2e7-2"}})
        assert standin.failures_left("Commit") == 100 - 3 * 30
        *summaries, ending = lines(caplog)
        # A guard leaves out a summary that soon follows one like it.
        assert 1 <= len(summaries) <= 3 and all(line.startswith("Gave up after 30 tries") for line in summaries)
        assert "failed after 3 tries and was dead-lettered" in ending

        standin.fail("Commit", "RESOURCE_EXHAUSTED", 5, about="Secret Lane")
        assert (await client.post("/cases/create", json=address_form())).status_code == 200
        assert standin.failures_left("Commit") == 0
        assert "5ec2e7" not in " ".join(lines(caplog))


async def test_an_outage_costs_no_message_and_a_failed_request_writes_nothing(faulty_firestore, configure, caplog):
    configure(faulty_firestore, CLOUDSTORAGE_BACKOFF_MAXATTEMPTS="1")
    async with running() as (send, client):
        faulty_firestore.standin.fail("Commit", "UNAVAILABLE", 5, about="5ec2e7")
        await send("uac", {"uac": {"uacHash": "5ec2e7", "formType": "I"}})
        assert list(await documents(faulty_firestore, "uac")) == ["5ec2e7"]

        faulty_firestore.standin.fail("Commit", "PERMISSION_DENIED", 1, about="5ec2e7")
        reply = await client.post("/uacs/5ec2e7/link", json=address_form())
        assert reply.status_code == 503 and "PermissionDenied" not in reply.text
        assert await documents(faulty_firestore, "case") == await documents(faulty_firestore, "outbox") == {}

        await send("uac", {"uac": {"uacHash": "5ec2e7", "formType": "x" * 2**20}})
        assert "failed after 1 try and was set aside as invalid" in lines(caplog)[-1]
        assert "5ec2e7" not in " ".join(lines(caplog))


async def test_an_outage_of_the_store_gets_503_unless_that_could_double_an_order(faulty_firestore, configure):
    configure(faulty_firestore, CLOUDSTORAGE_BACKOFF_MAXATTEMPTS="1")
    standin, id = faulty_firestore.standin, str(uuid.uuid4())
    order = {"caseId": id, "fulfilmentCodes": ["FORM_H_E"], "dateTime": THEN}
    async with running() as (send, client):
        await send("case", {"collectionCase": {"id": id, "address": {"region": "E"}}})
        standin.fail("BatchGetDocuments", "UNAVAILABLE", 10**6)
        replies = [await client.get(path) for path in ("/health", "/uacs/h")]
        replies.append(await client.post(f"/cases/{id}/fulfilments/post", json=order))
        assert [reply.status_code for reply in replies] == [503] * 3

        standin.fail("BatchGetDocuments", "UNAVAILABLE", 0)
        assert (await client.get("/health")).status_code == 200
        standin.fail("Commit", "UNAVAILABLE", 1, about="payload")
        assert (await client.post(f"/cases/{id}/fulfilments/post", json=order)).status_code == 500


async def test_backed_up_events_are_sent_once_and_oldest_first(firestore, configure, monkeypatch, capsys):
    configure(firestore)
    monkeypatch.setattr("redrive_services.respondent_data.tools.backup._PAGE", 2)
    backups = client_for(firestore.project).collection(f"{firestore.project}-event-backup")
    for id, failed, sent in (("a", 3, None), ("b", 1, None), ("c", 2, 9), ("d", 4, None), ("e", 0, None)):
        backup = {"eventType": "OTHER" if id == "d" else "SURVEY_LAUNCHED", "event": f'{{\n  "id": "{id}"\n}}'}
        times = {"messageFailureDateTimeInMillis": failed, "messageSentDateTimeInMillis": sent}
        await backups.document(id).set(backup | times)

    def run():
        with pytest.raises(SystemExit, match="1 not sent"):
            send_backup()
        return json.loads(capsys.readouterr().out)

    assert [await asyncio.to_thread(run) for _ in range(2)] == [{"sent": 3, "left": 1}, {"sent": 0, "left": 1}]
    app, seen = App("platform"), []

    @app.consumer("events", order="partition")
    async def note(message: Message):
        seen.append(message.body)

    async with app.running(os.environ["REDRIVE_BROKER"]) as runtime:
        await eventually(lambda: seen)
        await runtime.until_idle()
    assert seen == [b'{\n  "id": "%b"\n}' % id for id in (b"e", b"b", b"a")]


async def test_creates_that_meet_inside_postgres_make_one_case(postgres_database):
    async def all_are_waiting():
        sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        return await pool.fetchval(f"{sessions} AND wait_event_type = 'Lock'") == 3

    decide = partial(linking.create, read(AddressForm, address_form(uprn="7")), "exercise")
    async with (
        open_store(PostgresUrl(postgres_database)) as store,
        asyncpg.create_pool(postgres_database, min_size=1) as pool,
    ):
        # They may read the table, but none can write to it until all have begun.
        async with pool.acquire() as connection, connection.transaction():
            await connection.execute("LOCK cases IN SHARE MODE")
            creates = asyncio.gather(*(store.change("7", None, decide) for _ in range(3)))
            await eventually(all_are_waiting)
        assert [change.case for change in await creates] == list(await store.cases_at("7")) * 3


async def test_a_row_that_postgres_refuses_spares_the_rest_of_its_batch(postgres_database, tmp_path):
    connection = await asyncpg.connect(postgres_database)
    built = service(ServiceOptions(f"sqlite:///{tmp_path}/broker.db", postgres_database))
    async with built.app.running(built.broker) as runtime:
        await connection.execute("ALTER TABLE cases ADD CHECK (id <> 'b')")
        events = [{"event": {}, "payload": {"collectionCase": {"id": id}}} for id in "abc"]
        await asyncio.gather(*(built.app.publish("case.rh.case", event) for event in events))
        await runtime.until_idle()
    assert [row["id"] for row in await connection.fetch("SELECT id FROM cases ORDER BY id")] == ["a", "c"]
    await connection.execute("UPDATE store_versions SET version = 2")
    await connection.close()
    with pytest.raises(ConfigError, match="newer redrive"):
        async with open_store(PostgresUrl(postgres_database)):
            pass


async def test_a_write_that_is_repeated_because_its_answer_was_lost_keeps_its_events_id(
    faulty_firestore, configure, monkeypatch
):
    async def unanswered_once(store, events):
        await announce(store, events)
        calls.append(events)
        if len(calls) == 1:
            raise Unavailable

    configure(faulty_firestore)
    announce, calls, app, ids = FirestoreStore.announce, [], App("platform"), []

    @app.consumer("events")
    async def note(message: Message):
        ids.append(message.headers["outbox-id"])

    monkeypatch.setattr(FirestoreStore, "announce", unanswered_once)
    async with app.running(os.environ["REDRIVE_BROKER"]), running() as (_, client):
        launch = {"questionnaireId": "01", "caseId": str(uuid.uuid4()), "agentId": ""}
        assert (await client.post("/surveyLaunched", json=launch)).status_code == 200
        await eventually(lambda: len(ids) == 2)
    assert ids[0] == ids[1]
