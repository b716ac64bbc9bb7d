import asyncio
import codecs
import itertools
import json
from typing import get_args

import aiohttp
import pytest

from redrive import ConfigError, Guard, GuardError, ServiceOptions
from redrive_services.respondent_data.clients.limiter import Limiter
from redrive_services.respondent_data.clients.notify import Notify
from redrive_services.respondent_data.domain.forms import CaseType, Region, Webform
from redrive_services.respondent_data.domain.products import Catalogue, Filter, Group, Product, read_products
from redrive_services.respondent_data.domain.stand_in_products import STAND_IN_PRODUCTS
from redrive_services.respondent_data.settings import read_settings
from tests.services.respondent_data.rig import SECRET, Stubs


def settings(**environment):
    return read_settings(environment, ServiceOptions())


def test_the_defaults_are_the_originals():
    found = settings(GOOGLE_CLOUD_PROJECT="p")
    assert (found.broker, found.http[1]) == ("amqp://guest:guest@localhost:35672/%2F", 8071)
    assert (found.store.cases, found.store.uacs, found.store.backups) == ("p-case", "p-uac", "p-event-backup")
    assert found.contention.n == 29 and round(sum(map(found.contention.backoff.delay, range(1, 30)))) == 98
    assert found.inbound.retry.n == 2 and [found.inbound.retry.backoff.delay(n) for n in (1, 2)] == [5, 15]
    breaker = found.limiter.guard.breaker
    assert (breaker.last_calls, breaker.minimum_calls, breaker.open_for, breaker.trials) == (100, 100, 60, 10)
    assert (found.limiter.guard.timeout, found.notify.guard.timeout) == (4, 3)


@pytest.mark.parametrize("name", ["CLOUDSTORAGE_BACKOFF_MAXATTEMPTS", "CLOUD_STORAGE_BACKOFF_MAX_ATTEMPTS"])
def test_both_spellings_are_read(name):
    assert settings(**{name: " 4\r"}).contention.n == 3


def test_the_production_profiles_number_of_consumers_is_honoured():
    inbound = settings(MESSAGING_CONSUMINGTHREADS="7", MESSAGING_UACCASELISTENER_PREFETCHCOUNT="2").inbound
    assert (inbound.concurrency, inbound.prefetch) == (7, 14)


def test_the_hosts_name_is_not_mistaken_for_a_property():
    assert settings(GOOGLE_CLOUD_PROJECT="p", HOSTNAME="pod-1", HOST_NAME="example.org").store.check_as == "pod-1"


def test_a_stores_path_is_read_as_the_brokers_and_the_outboxs_are(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert settings(REDRIVE_STORE="sqlite:///~/my%20census.db").store.path == tmp_path / "my census.db"


def test_other_settings():
    found = settings(
        SPRING_RABBITMQ_PASSWORD="p@ss/", QUEUECONFIG_QIDFILTERPREFIXES="", MESSAGING_PUBLISH_MAXATTEMPTS="1"
    )
    assert ":p%40ss%2F@" in found.broker and "p%40ss" not in repr(found)
    assert (found.inbound.dropped_prefixes, found.retired) == (frozenset(), ["MESSAGING_PUBLISH_MAXATTEMPTS"])


@pytest.mark.parametrize(
    ("environment", "complaint"),
    [
        ({"SERVER_PORT": "http"}, "SERVER_PORT must be a number"),
        ({"LOADSHEDDING_MODULUS": "0"}, "LOADSHEDDING_MODULUS must be a number from 1"),
        ({"RATELIMITER_ENABLED": "maybe"}, "must be one of true"),
        ({"RATELIMITER_ENABLED": "true", "RATE_LIMITER_ENABLED": "false"}, "are the same setting"),
        ({"SERVER_PORT": "80", "server.port": "81"}, "are the same setting"),
        ({"REDRIVE_STORE": "census.db"}, "or firestore://PROJECT"),
        ({"REDRIVE_STORE": "sqlite:///a.db", "CLOUDSTORAGE_UACSCHEMANAME": "b"}, "only name Firestore's"),
        ({"NOTIFY_BASEURL": "127.0.0.1"}, "NOTIFY_BASEURL must be http"),
        ({"SERVER_SSL_KEYSTORE": "a.p12"}, "cannot honour SERVER_SSL_KEYSTORE"),
        ({"SPRING_APPLICATION_JSON": "{}"}, "cannot honour SPRING_APPLICATION_JSON"),
    ],
)
def test_a_bad_setting_is_named(environment, complaint):
    with pytest.raises(ConfigError, match=complaint):
        settings(**environment)


def test_a_catalogue_is_read_as_people_save_it_and_its_faults_are_named(tmp_path):
    path = tmp_path / "products.json"
    with pytest.raises(ConfigError, match="Cannot read the products"):
        read_products(path)
    text = json.dumps([{"fulfilmentCode": "Â", "requestChannels": ["RH"]}], indent=1, ensure_ascii=False)
    path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert read_products(path) == [Product("Â")]
    path.write_text(text, "utf-16")
    with pytest.raises(ConfigError, match="saved as UTF-8"):
        read_products(path)
    path.write_text(json.dumps([{"fulfilmentCode": "A"}] * 2))
    with pytest.raises(ConfigError, match="'A' 2 times"):
        read_products(path)


async def test_a_silent_limiter_lets_a_request_through_and_a_silent_notify_fails_it():
    form = Webform("OTHER", "E", "EN", "Ann", "Hi", "?")
    async with Stubs().serving() as stubs, aiohttp.ClientSession() as session, asyncio.timeout(60):
        stubs.replies = {"/json": ["hang"], "/v2/notifications/email": ["hang"]}
        client = {"HOST": "127.0.0.1", "PORT": str(stubs.port), "USERNAME": "u", "PASSWORD": "p"}
        given = {f"RATELIMITER_RESTCLIENTCONFIG_{name}": value for name, value in client.items()}
        found = settings(NOTIFY_BASEURL=f"http://127.0.0.1:{stubs.port}", NOTIFY_APIKEY=SECRET, **given)
        guard = Guard("dependency", timeout=0.1)
        await Limiter(found.limiter, guard, session).webform("192.0.2.1")
        with pytest.raises(GuardError, match="timed out"):
            await Notify(found.notify, guard, session).send(form)
        assert guard.snapshot().counts["timeout"] == 2

        stubs.replies.clear()
        await Limiter(found.limiter, Guard("limiter"), session).webform("192.0.2.1")
        assert stubs.calls[-1][2] == "Basic dTpw"


async def test_with_no_key_a_form_is_not_sent_to_the_live_service():
    notify = Notify(settings().notify, Guard("notify"), session=None)
    with pytest.raises(GuardError, match="Set NOTIFY_APIKEY"):
        await notify.send(Webform("OTHER", "E", "EN", "Ann", "Hi", "?"))


def test_only_the_web_sites_products_are_offered(tmp_path):
    products = [{"fulfilmentCode": channel, "requestChannels": ["FIELD", channel]} for channel in ("CC", "RH")]
    (path := tmp_path / "products.json").write_text(json.dumps(products))
    assert [product.fulfilment_code for product in read_products(path)] == ["RH"]


def test_the_stand_in_catalogue_has_a_product_in_each_language_for_whatever_the_web_site_asks():
    catalogue = Catalogue(STAND_IN_PRODUCTS)
    kinds = [("SMS", "UAC"), *(("POST", group) for group in get_args(Group))]
    searches = itertools.product(get_args(CaseType), get_args(Region), (True, False), kinds)
    for case_type, region, individual, kind in searches:
        found = catalogue.search(Filter(case_type, region, kind[0], individual, kind[1]))
        assert [product.language for product in found] == (["E", "W"] if region == "W" else ["E"])
