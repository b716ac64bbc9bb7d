"""Settings, and routing on virtual time."""

import asyncio

import httpx
import pytest

from redrive import App, ConfigError
from redrive_services.officer_delta.appointments import Appointments
from redrive_services.officer_delta.consumer import add_consumer
from redrive_services.officer_delta.settings import read_settings
from tests.services.officer_delta.rig import DELETION, OFFICER, api_running, avro, calls, upsert


@pytest.fixture
def kit_for(redrive_kit):
    def build(send, **environment):
        app = App("group")
        add_consumer(app, read_settings(environment), send)
        return redrive_kit(app, partitions=1)

    return build


async def down(call):
    raise ConnectionError


def test_a_variable_with_a_similar_name_is_someone_elses():
    strays = {"port": "5432", "api_url": "http://elsewhere", "APIURL": "http://elsewhere"}
    assert read_settings(strays) == read_settings({})
    assert read_settings({**strays, "PORT": "80"}).http == ("0.0.0.0", 80)


def test_the_defaults_are_the_originals():
    found = read_settings({"KAFKA_POLLING_DURATION_MS": "x"})
    assert (found.broker, found.topic, found.group) == (
        "kafka://kafka:9092",
        "officer-delta",
        "officer-delta-processor",
    )
    assert (found.tries, found.delay, found.concurrency, found.pause_on_outage) == (5, 0.1, 1, False)
    assert (found.api_url, found.api_key, found.otlp_url, found.http) == (
        "http://localhost",
        "testkey",
        None,
        ("127.0.0.1", 8080),
    )
    assert not found.replays_errors
    assert "testkey" not in repr(found)


def test_settings_as_people_type_them():
    given = {
        "KAFKA_BROKER_ADDR": "a:1, b:2",
        "API_URL": "http://api:4001/v1/\r",
        "PORT": "81",
        "OTEL_LOG_ENABLED": "True",
    }
    found = read_settings(given)
    assert (found.broker, found.api_url, found.http) == ("kafka://a:1,b:2", "http://api:4001/v1", ("0.0.0.0", 81))
    assert found.otlp_url == "http://localhost:4318"


def test_springs_address_and_the_jvms_options_are_honoured():
    found = read_settings({"PORT": "81", "SERVER_ADDRESS": "127.0.0.2", "JAVA_OPTS": "-Dserver.port=82 -Dapi.url=api"})
    assert (found.http, found.api_url) == (("127.0.0.2", 82), "http://api")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAXIMUM_RETRY_ATTEMPTS", "0"),
        ("OFFICER_DELTA_PROCESSOR_BACKOFF_DELAY", "1s"),
        ("OFFICER_DELTA_PAUSE_ON_OUTAGE", "maybe"),
        ("KAFKA_TOPICS_LIST", "a,b"),
        ("SPRING_KAFKA_PROPERTIES_SASL_JAAS_CONFIG", "secret"),
        ("SERVER_SSL_ENABLED", "true"),
        ("OFFICER_DELTA_PROCESSOR_TOPIC", "other"),
        ("API_URL", "http://me:secret@api"),
        ("API_URL", "http://api:port"),
    ],
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(ConfigError, match=name) as refusal:
        read_settings({name: value})
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(("most", "times"), [("1", [0]), ("4", [0, 2, 4, 6])])
def test_the_maximum_counts_tries_and_the_delay_is_fixed(kit_for, most, times):
    kit = kit_for(down, MAXIMUM_RETRY_ATTEMPTS=most, OFFICER_DELTA_PROCESSOR_BACKOFF_DELAY="2000")
    kit.publish("officer-delta", avro(upsert()))
    kit.run_until_idle()
    assert [tried.at for tried in kit.tries] == pytest.approx(times, abs=0.01)
    assert [letter.kind for letter in kit.dead_letters()] == ["error"]


def test_a_retry_starts_again_from_the_first_officer(kit_for):
    companies = []

    async def send(call):
        companies.append(call.path.split("/")[2])
        if len(companies) == 2:
            raise RuntimeError

    kit = kit_for(send)
    kit.publish(
        "officer-delta", avro(upsert(*(OFFICER | {"company_number": name} for name in "BC"), company_number="A"))
    )
    kit.run_until_idle()
    assert "".join(companies) == "ABABC"
    assert not kit.dead_letters()


@pytest.mark.parametrize(("pause", "dead"), [("false", 20), ("true", 0)])
def test_only_with_pause_does_an_outage_set_nothing_aside(kit_for, pause, dead):
    sent = []

    async def send(call):
        if kit.now < 600:
            raise ConnectionError
        sent.append(call.path)

    kit = kit_for(send, OFFICER_DELTA_PAUSE_ON_OUTAGE=pause)
    for number in range(20):
        kit.publish("officer-delta", avro(upsert(company_number=str(number))))
    # These succeed without a call, which must not be taken for the end of the outage.
    for second in range(0, 600, 10):
        kit.after(second, lambda: kit.publish("officer-delta", avro({"officers": []})))
    kit.run_for(600)
    kit.run_until_idle()
    assert (len(kit.dead_letters()), len(sent)) == (dead, 20 - dead)


def refusal(status):
    return httpx.HTTPStatusError("refused", request=None, response=httpx.Response(status))


@pytest.mark.parametrize(("status", "dead"), [(401, 0), (403, 0), (429, 0), (503, 0), (404, 1), (409, 1)])
def test_which_answers_pause(kit_for, status, dead):
    async def send(call):
        if kit.now < 600:
            raise refusal(status)

    kit = kit_for(send, OFFICER_DELTA_PAUSE_ON_OUTAGE="true")
    kit.publish("officer-delta", avro(upsert()))
    kit.run_until_idle()
    assert len(kit.dead_letters()) == dead


def test_with_pause_a_delta_that_fails_while_others_succeed_still_ends(kit_for):
    failures = []

    async def send(call):
        if "/bad/" in call.path:
            failures.append(call)
            raise refusal(503)

    kit = kit_for(send, OFFICER_DELTA_PAUSE_ON_OUTAGE="true", OFFICER_DELTA_PROCESSOR_BACKOFF_DELAY="3000")
    kit.publish("officer-delta", avro(upsert(company_number="bad")))
    for second in range(30):
        kit.after(second, lambda: kit.publish("officer-delta", avro(upsert())))
    kit.run_for(30)
    assert (len(failures), [letter.kind for letter in kit.dead_letters()]) == (5, ["error"])


def test_companies_run_together_but_each_keeps_its_order(kit_for):
    ended = []

    async def send(call):
        await asyncio.sleep(10 if call.method == "PUT" else 1)
        ended.append((call.path.split("/")[2], call.method))

    kit = kit_for(send, OFFICER_DELTA_LISTENER_CONCURRENCY="64")
    kit.publish("officer-delta", avro(upsert()))
    kit.publish("officer-delta", avro(DELETION, delete=True))
    kit.publish("officer-delta", avro(DELETION | {"company_number": "other"}, delete=True))
    kit.publish("officer-delta", avro("unreadable"))
    kit.run_until_idle()
    assert ended == [("other", "DELETE"), ("SC123456", "PUT"), ("SC123456", "DELETE")]
    assert [letter.kind for letter in kit.dead_letters()] == ["invalid"]


async def test_a_call_that_hangs_times_out():
    async with api_running() as api:
        client = Appointments(read_settings({"API_URL": api.url, "OFFICER_DELTA_API_TIMEOUT": "50"}))
        async with client.connected():
            with pytest.raises(TimeoutError):
                await client.send(*calls(upsert(), context_id="hang:"))


@pytest.mark.parametrize(
    ("status", "pause", "kind"), [(409, "false", "invalid"), (409, "true", "invalid"), (503, "false", "error")]
)
def test_a_long_run_of_failures_is_routed_like_a_short_one(kit_for, status, pause, kind):
    async def send(call):
        raise refusal(status)

    kit = kit_for(send, OFFICER_DELTA_PAUSE_ON_OUTAGE=pause, MAXIMUM_RETRY_ATTEMPTS="2")
    for number in range(120):
        kit.publish("officer-delta", avro(upsert(company_number=str(number))))
    kit.run_for(60)
    assert [letter.kind for letter in kit.dead_letters()] == [kind] * 120
