"""One run of the real command on real Kafka, looked at from several sides."""

import asyncio
import json
import os
import re
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from confluent_kafka import Consumer, TopicPartition

from redrive import ServiceOptions
from redrive_services.officer_delta import service
from tests.kafka.rig import Rig, until
from tests.services.officer_delta.rig import DELETION, api_running, avro, upsert

pytestmark = pytest.mark.xdist_group("officer-delta")

FIXTURES = Path(__file__).parents[4] / "shared" / "fixtures" / "officer-delta"
DELAY = 0.2
SUCCEEDS = ["200", "201", "204"]
REFUSED = ["400", "409"]
RETRIED = ["302", "401", "403", "404", "429", "500", "503", "garbage", "drop"]
NEVER = {
    "not-avro": b"\xff\xfeConfidential",
    "no-value": None,
    "not-json": avro("{Confidential"),
    "bad-date": avro(upsert(date_of_birth="Confidential"), "bad-date"),
    "unknown-kind": avro(upsert(kind="Confidential")),
    "no-internal-id": avro(upsert(internal_id=None)),
    "blank-delete": avro(DELETION | {"delta_at": ""}, delete=True),
}
ATTEMPTS = "retry_topic-attempts"
# Headers of records that someone else left on the retry topic, and the tries that are left of five.
LEFT = {
    "last-counts": ([(ATTEMPTS, (2).to_bytes(4)), (ATTEMPTS, (4).to_bytes(4))], 2),
    "one-byte": ([(ATTEMPTS, b"\x05")], 1),
    "past-the-maximum": ([(ATTEMPTS, (9).to_bytes(4))], 1),
    "two-bytes": ([(ATTEMPTS, b"\x00\x04")], 5),
    "too-large": ([(ATTEMPTS, (32768).to_bytes(4))], 5),
    "zero": ([(ATTEMPTS, bytes(4))], 5),
    "replayed": ([("ch-error-topic_replay-millis", b"1")], 5),
    "next-year": ([("retry_topic-backoff-timestamp", round(time.time() * 1000 + 3e10).to_bytes(6))], 5),
}


async def fill(rig, topic):
    records = {name: avro(upsert(), f"{name}:") for name in SUCCEEDS + REFUSED + RETRIED} | NEVER
    await asyncio.gather(
        *(
            rig.produce(topic, body, key=name, partition=1, headers=[("own", b"kept")])
            for name, body in records.items()
        ),
        *(
            rig.produce(f"{topic}-retry", avro(upsert(), f"503:{name}"), key=name, headers=headers)
            for name, (headers, _) in LEFT.items()
        ),
        *(
            rig.produce(topic, avro(path.read_text(), path.name, path.name == "delete_delta.json"))
            for path in (*FIXTURES.glob("*_in.json"), *FIXTURES.glob("delete_delta.json"))
        ),
    )
    return records


async def everything_on(rig, topic):
    consumer = Consumer(rig.plain | {"group.id": "unused"})
    ends = [consumer.get_watermark_offsets(TopicPartition(topic, partition), 60)[1] for partition in range(2)]
    consumer.close()
    return [record for partition, end in enumerate(ends) if end for record in await rig.read(topic, end, partition)]


async def run_service(url, log):
    async with Rig(url) as rig, api_running() as api:
        # A name with "-error" in it made the original misroute.
        topic = f"{rig.topic}-error-invalid"
        await asyncio.gather(*(rig.create(topic + suffix, 2) for suffix in ("", "-retry", "-invalid", "-error")))
        sent = await fill(rig, topic)
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("REDRIVE", "OTEL"))
        } | {
            "KAFKA_BROKER_ADDR": url.removeprefix("kafka://"),
            "KAFKA_TOPICS_LIST": topic,
            "KAFKA_GROUP_NAME": rig.group,
            "OFFICER_DELTA_PROCESSOR_BACKOFF_DELAY": str(round(DELAY * 1000)),
            "CHS_INTERNAL_API_KEY": "key-Confidential",
            "API_URL": api.url,
        }
        command = ["-m", "redrive", "run", "officer-delta", "--http=0", "--until-idle", "--max-wait=120"]
        with log.open("w") as output:
            process = await asyncio.create_subprocess_exec(sys.executable, *command, env=environment, stderr=output)
        try:
            await until(lambda: api.seen or process.returncode is not None)
            address = re.search(r"Serving HTTP on (http://[\d.:]+)", log.read_text())
            assert address, log.read_text()
            async with aiohttp.request("GET", f"{address[1]}/officer-delta-processor/healthcheck") as response:
                health = response.status, await response.json()
            assert await process.wait() == 0, log.read_text()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        return SimpleNamespace(
            api=api,
            topic=topic,
            group=rig.group,
            sent=sent,
            health=health,
            log=log.read_text(),
            commits={group: await rig.commits(rig.group + group) for group in ("", "-retry")},
            records={route: await everything_on(rig, f"{topic}-{route}") for route in ("retry", "invalid", "error")},
        )


@pytest.fixture(scope="module")
def run(kafka_url, tmp_path_factory):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(run_service(kafka_url, tmp_path_factory.mktemp("officer-delta") / "log"))


def on(run, route, key):
    return [record for record in run.records[route] if record.key() == key.encode()]


def counts(run, key):
    return tuple(len(on(run, route, key)) for route in ("retry", "invalid", "error"))


def includes(found, expected):
    if isinstance(expected, dict):
        return isinstance(found, dict) and all(key in found and includes(found[key], expected[key]) for key in expected)
    if isinstance(expected, list):
        return isinstance(found, list) and len(found) == len(expected) and all(map(includes, found, expected))
    return found == expected and isinstance(found, bool) == isinstance(expected, bool)


@pytest.mark.skipif(not FIXTURES.exists(), reason=f"The original's examples are not at {FIXTURES}")
def test_the_originals_examples_give_its_requests(run):
    rows = re.findall(
        r"^\| `(\S+)` \| `(\w+) (\S+)`(.*) \| `?([\w.]+)`? \|$", (FIXTURES / "README.md").read_text(), re.M
    )
    assert len(rows) == 13
    for given, method, path, headers, expected in rows:
        [call] = run.api.of(given)
        assert (call.method, call.path) == (method, path)
        for name, value in re.findall(r"`([\w-]+): (\S+)`", headers):
            assert call.headers[name] == value
        if method == "DELETE":
            assert call.body == b""
        else:
            assert includes(json.loads(call.body), json.loads((FIXTURES / expected).read_text())), given


def test_a_2xx_is_done(run):
    for status in SUCCEEDS:
        [call] = run.api.of(f"{status}:")
        assert call.headers["Authorization"] == "Basic a2V5LUNvbmZpZGVudGlhbDo="
        assert call.headers["Content-Type"] == "application/json"
        assert counts(run, status) == (0, 0, 0)


@pytest.mark.parametrize("name", [*REFUSED, *NEVER])
def test_what_can_never_succeed_is_invalid_at_once_with_its_headers_and_cause(run, name):
    assert counts(run, name) == (0, 1, 0)
    [record] = on(run, "invalid", name)
    headers = dict(record.headers())
    assert (record.value(), headers["own"]) == (run.sent[name], b"kept")
    assert (
        (name.encode() in headers["kafka_exception-message"])
        if name in REFUSED
        else headers["kafka_exception-fqcn"] == b"BadMessage"
    )


@pytest.mark.parametrize("name", RETRIED)
def test_any_other_failure_is_retried_up_to_the_maximum(run, name):
    assert counts(run, name) == (4, 0, 1)
    # After a dropped connection that had been kept alive, the client repeats the call once by itself.
    assert len(run.api.of(f"{name}:")) in (range(5, 11) if name in ("drop", "garbage") else [5])


def test_republished_records_carry_springs_headers_once_each(run):
    records, calls = [*on(run, "retry", "503"), *on(run, "error", "503")], run.api.of("503:")
    for number, (record, call) in enumerate(zip(records, calls, strict=True), 1):
        headers = dict(record.headers())
        assert len(headers) == len(record.headers())
        assert (record.value(), record.partition(), headers["own"]) == (run.sent["503"], 1, b"kept")
        assert headers[ATTEMPTS] == (number + 1).to_bytes(4)
        assert headers["kafka_original-topic"] == run.topic.encode()
        assert headers["kafka_original-partition"] == (1).to_bytes(4)
        assert headers["kafka_original-offset"] == dict(records[0].headers())["kafka_original-offset"]
        assert headers["kafka_dlt-original-consumer-group"] == run.group.encode()
        due = int.from_bytes(headers["retry_topic-backoff-timestamp"]) / 1000
        if number < 5:
            assert call.at + DELAY <= due <= calls[number].at


@pytest.mark.parametrize("name", LEFT)
def test_a_record_left_on_the_retry_topic_keeps_its_count(run, name):
    assert (len(run.api.of(f"503:{name}")), len(on(run, "error", name))) == (LEFT[name][1], 1)


def test_each_topic_is_committed_in_the_originals_group(run):
    assert {group: {topic for topic, _ in found} for group, found in run.commits.items()} == {
        "": {run.topic},
        "-retry": {f"{run.topic}-retry"},
    }


def test_the_health_path(run):
    assert run.health == (200, {"status": "UP"})


def test_the_log_has_each_events_context(run):
    lines = [json.loads(line) for line in run.log.splitlines() if '"officer-delta-processor"' in line]
    started, called, ended = (line for line in lines if line["request_id"] == "200:")
    assert (started["topic"], started["partition"], started["retry_count"]) == (run.topic, 1, 0)
    assert called["event"] == f"PUT {run.api.of('200:')[0].path}"
    assert (ended["company_number"], ended["officer_id"], ended["internal_id"]) == ("SC123456", "3001237435", "77")
    assert ended["appointment_id"] in called["event"]

    def failures(request_id):
        found = [
            (line, re.search(r"goes to \S+-(\w+):", line["event"]))
            for line in lines
            if line["request_id"] == request_id
        ]
        return [(line["level"], line["topic"].removeprefix(run.topic), route[1]) for line, route in found if route]

    assert failures("503:") == [("info", "", "retry"), *[("info", "-retry", "retry")] * 3, ("error", "-retry", "error")]
    assert failures("409:") == failures("bad-date") == [("error", "", "invalid")]


def test_no_key_or_detail_reaches_a_log_or_a_header(run):
    headers = b"".join(value for records in run.records.values() for record in records for _, value in record.headers())
    for text in (run.log, headers.decode(errors="replace")):
        assert "Confidential" not in text and "a2V5LUNvbmZpZGVudGlhbDo" not in text


async def test_the_error_consumer_gives_each_error_new_tries_once_for_each_start(kafka_url, monkeypatch):
    async with Rig(kafka_url) as rig, api_running() as api:
        await asyncio.gather(*(rig.create(rig.topic + suffix, 1) for suffix in ("", "-retry", "-invalid", "-error")))
        for route, name in ("error", "200:"), ("error", "503:"), ("invalid", "201:"):
            await rig.produce(f"{rig.topic}-{route}", avro(upsert(), name), headers=[(ATTEMPTS, (6).to_bytes(4))])
        variables = {"KAFKA_TOPICS_LIST": rig.topic, "KAFKA_GROUP_NAME": rig.group, "API_URL": api.url}
        for name, value in (variables | {"IS_ERROR_QUEUE_CONSUMER": "true", "MAXIMUM_RETRY_ATTEMPTS": "2"}).items():
            monkeypatch.setenv(name, value)
        for starts in 1, 2:
            async with service(ServiceOptions()).app.running(kafka_url) as runtime:
                await asyncio.wait_for(runtime.until_idle(), 120)
            assert [len(api.of(name)) for name in ("200:", "503:", "201:")] == [1, 2 * starts, 0]
