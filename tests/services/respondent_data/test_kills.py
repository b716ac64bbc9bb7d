"""Under load, the broker is stopped and the service killed at random. Every answer must still be honoured."""

import asyncio
import json
import random
from collections import defaultdict

import httpx
import pytest

from redrive_services.respondent_data.domain.model import Uac
from tests.outbox.fixtures import eventually
from tests.services.respondent_data.rig import THEN, address_form, new_hash, rigged
from tools.servers import RabbitMQ


class Load:
    """Each request carries a mark of its own, which its events repeat."""

    def __init__(self, rig, case):
        self.rig, self.case = rig, case
        self.attempts, self.answered, self.over = [], set(), False

    async def keep_asking(self, chance):
        while not self.over:
            kind, form, uac_hash = chance.choice(["create", "link", "open", "order"]), address_form(), new_hash()
            mark = form["uprn"]
            await self.rig.store.put_uacs([(Uac(uac_hash, "true", mark, None, "I"), None)])
            order = {"caseId": self.case["id"], "fulfilmentCodes": ["FORM_H_E"] * 3, "dateTime": THEN, "surname": mark}
            method, path, body = {
                "create": ("POST", "/cases/create", form),
                "link": ("POST", f"/uacs/{uac_hash}/link", form),
                "open": ("GET", f"/uacs/{uac_hash}", None),
                "order": ("POST", f"/cases/{self.case['id']}/fulfilments/post", order),
            }[kind]
            try:
                status = (await self.rig.http.request(method, path, json=body)).status_code
            except httpx.TransportError:
                status = None
            self.attempts.append((kind, mark, uac_hash))
            if status == 200:
                self.answered.add(mark)
            else:
                await asyncio.sleep(0.1)

    async def until_more_answers(self, count):
        goal = len(self.answered) + count
        await eventually(lambda: len(self.answered) >= goal, 120)


EVENTS = {
    "create": ["NEW_ADDRESS_REPORTED"],
    "link": ["NEW_ADDRESS_REPORTED", "QUESTIONNAIRE_LINKED", "RESPONDENT_AUTHENTICATED"],
    "open": ["RESPONDENT_AUTHENTICATED"],
    "order": ["FULFILMENT_REQUESTED"] * 3,
}


def mark_of(event):
    (it,) = event["payload"].values()
    return it.get("questionnaireId") or it.get("contact", {}).get("surname") or it["collectionCase"]["address"]["uprn"]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("kind", "kills"),
    [("postgres", 1), *(pytest.param(kind, 15, marks=pytest.mark.soak) for kind in ("postgres", "sqlite"))],
)
async def test_answered_requests_have_their_events_and_failed_ones_are_all_or_nothing(
    kind, kills, postgres_database, tmp_path
):
    async def kill_at_random():
        for _ in range(kills):
            await load.until_more_answers(chance.randint(20, 120))
            rig.process.kill()
            rig.process.start()

    chance, store = random.Random(7), postgres_database if kind == "postgres" else f"sqlite:///{tmp_path}/store.db"
    with RabbitMQ() as broker:
        async with rigged(broker.url, store, tmp_path, RATELIMITER_ENABLED="false") as rig:
            load = Load(rig, await rig.case())
            askers = [asyncio.create_task(load.keep_asking(random.Random(seed))) for seed in range(8)]
            await kill_at_random()
            await rig.process.answers("/health")
            await asyncio.to_thread(broker.stop)
            await load.until_more_answers(20)
            assert (await rig.http.get("/health")).json() == {"status": "DOWN"}
            await kill_at_random()
            await load.until_more_answers(20)
            load.over = True
            await asyncio.gather(*askers)
            assert (await rig.store.outbox.snapshot()).depth >= 40

            await asyncio.to_thread(broker.start)
            await rig.process.answers("/health")
            events = [json.loads(message.body) for message in await rig.drain()]
            arrived = defaultdict(list)
            for event in {event["event"]["transactionId"]: event for event in events}.values():
                arrived[mark_of(event)].append(event["event"]["type"])
            for what, mark, uac_hash in load.attempts:
                assert arrived[mark] == EVENTS[what] or (not arrived[mark] and mark not in load.answered), what
                done, (_, linked) = bool(arrived[mark]), await rig.store.uac(uac_hash)
                assert len(await rig.store.cases_at(mark)) == (done and what in ("create", "link"))
                assert (linked is not None) == (done and what == "link")
            assert len(load.attempts) > len(load.answered)
