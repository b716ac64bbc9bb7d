import json
from functools import partial

from benchmarks.harness.plan import Suite
from benchmarks.harness.services import BARE, Operation, Subject, endpoint, rows_for
from benchmarks.missions.consumers import queued
from benchmarks.missions.records import POINTS, occurrences, stock

MISSIONS = "/api/missions"
STEPS = [{"maneuver": {"type": "turn", "location": point}} for point in POINTS]


def consumer(name, handler, adds):
    entry, tally = "benchmarks.missions.consumers:consume", partial(occurrences, adds)
    return Operation(name, entry, {"handler": handler}, "writes", queued, tally, servers=["kafka"])


SUBJECT = Subject(
    "Missions",
    stock,
    [
        BARE,
        endpoint("health", "GET /health", effect="ignores"),
        endpoint("responder", f"GET {MISSIONS}/responders/%(n)d", containing="CREATED"),
        endpoint("idle responder", f"GET {MISSIONS}/responders/idle-%(n)d", status=204),
        endpoint("list", f"GET {MISSIONS}", containing="incidentId", whole=True),
        endpoint("clear", f"POST {MISSIONS}/clear", status=204, once=True, whole=True, effect="removes"),
        consumer("location update", "update_location", b"timestamp"),
        consumer("command", "create_mission", b"incidentId"),
    ],
    service="missions",
    environment=lambda port: {"MAPBOX_OFFLINE": "true"},
    stubs={"GET /directions/{rest:path}": (200, json.dumps({"routes": [{"legs": [{"steps": STEPS}]}]}))},
)

SUITE = Suite(
    rows_for(SUBJECT, 2000, "sqlite", "postgres", "infinispan"),
    packages=["aiohttp", "asyncpg", "litestar", "starlette", "uvicorn"],
)
