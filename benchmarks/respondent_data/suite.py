"""Firestore has no row: the rate of a stand-in would say nothing about it."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from benchmarks.harness.plan import Contender, Row, Suite, Target
from benchmarks.harness.services import BARE, Operation, Subject, endpoint, row_for, rows_for
from benchmarks.harness.stores import empty_store
from benchmarks.respondent_data.ingest import queued
from benchmarks.respondent_data.records import HASH, ID, count, events_sent, stock

OURS, FASTSTREAM = (f"benchmarks.respondent_data.ingest:{name}" for name in ("redrive", "faststream"))
STREET = "12 Example Street"
ADDRESS = {"addressLine1": STREET, "townName": "Exampleton", "region": "E", "postcode": "ZZ9 9ZZ"}
HOUSEHOLD = ADDRESS | {"estabType": "HOUSEHOLD", "addressType": "HH"}
CLIENT = {"caseId": ID, "clientIP": "192.0.2.1"}
ORDER = CLIENT | {"dateTime": "2021-03-21T00:00:00Z"}
BY_SMS = ORDER | {"fulfilmentCodes": ["CODE_SMS_H_E"], "telNo": "447700900000"}
LAUNCH = CLIENT | {"questionnaireId": "0120000007", "agentId": ""}
FORM = CLIENT | {"category": "OTHER", "region": "E", "language": "EN", "name": "A", "description": "B", "email": "C"}

announcing = partial(endpoint, tally=events_sent)
changing = partial(announcing, once=True, effect="writes", containing=STREET)


def consumer(kind):
    options, tally = {"kind": kind, "count": 20_000}, partial(count, f"{kind}s")
    return Operation(f"{kind} event", OURS, options, "writes", queued, tally, servers=["rabbitmq"])


FIND = endpoint("find case", "GET /cases/uprn/%(key)d", containing=STREET, at_least={"sqlite": 0.25})
AUTHENTICATE = announcing("authenticate", f"GET /uacs/{HASH}", containing=STREET, at_least={"sqlite": 0.15})
SUBJECT = Subject(
    "Respondent Data",
    stock,
    [
        BARE,
        endpoint("health", "GET /health", effect="ignores"),
        endpoint("products", "GET /fulfilments?region=E&caseType=HH", containing="FORM_H_E", effect="ignores"),
        endpoint("web form", "POST /webform", FORM, effect="ignores"),
        FIND,
        AUTHENTICATE,
        announcing("change address", f"PUT /cases/{ID}/address", ADDRESS | {"caseId": ID, "uprn": "%(key)d"}),
        announcing("order by SMS", f"POST /cases/{ID}/fulfilments/sms", BY_SMS),
        announcing("order by post", f"POST /cases/{ID}/fulfilments/post", ORDER | {"fulfilmentCodes": ["FORM_H_E"]}),
        announcing("launch survey", "POST /surveyLaunched", LAUNCH),
        changing("create case", "POST /cases/create", HOUSEHOLD | {"uprn": "1%(key)010d"}),
        changing("link", f"POST /uacs/{HASH}/link", HOUSEHOLD | {"uprn": "2%(key)010d"}),
        consumer("case"),
        consumer("uac"),
    ],
    service="respondent-data",
    environment=lambda port: {
        "RATELIMITER_RESTCLIENTCONFIG_HOST": "127.0.0.1",
        "RATELIMITER_RESTCLIENTCONFIG_PORT": str(port),
        "NOTIFY_BASEURL": f"http://127.0.0.1:{port}",
    },
    stubs={"POST /json": (200, '{"overallCode": "OK"}'), "POST /v2/notifications/email": (201, "{}")},
)


@contextmanager
def queued_for_postgres(job):
    job["count"] //= 10 if job["quick"] else 1
    with empty_store("postgres") as job["store"], queued(job):
        yield


def all_stored(job, measurement):
    if (stored := count("cases", job["store"])) < measurement.done:
        raise RuntimeError(f"{measurement.done:,} events were counted, but only {stored:,} cases are stored.")


SUITE = Suite(
    [
        *rows_for(SUBJECT, 20_000, "sqlite", "postgres"),
        row_for(replace(SUBJECT, operations=[BARE, FIND, AUTHENTICATE]), "million", "sqlite", (10_000, 1_000_000)),
        Row(
            "ingest",
            "Case events from RabbitMQ into PostgreSQL",
            lambda quick: nullcontext({"kind": "case", "quick": quick}),
            [
                Contender("redrive", OURS, {"count": 50_000}),
                Contender("FastStream", FASTSTREAM, {"count": 12_000, "prefetch": 100, "pool": 20}),
            ],
            [Target("redrive", "FastStream", at_least=3)],
            stage=queued_for_postgres,
            verify=all_stored,
            servers=["rabbitmq", "postgres"],
        ),
    ],
    packages=["asyncpg", "faststream", "litestar", "starlette", "uvicorn"],
)
