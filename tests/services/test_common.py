"""The rules that all the services share: which settings are refused, and which requests."""

import httpx
import pytest
from litestar import get, post

from redrive import ConfigError
from redrive_services.common.properties import Properties, with_system_properties
from redrive_services.common.unread import SPRING, refuse_unread
from redrive_services.common.web import web_app


def check(**environment):
    given = Properties(with_system_properties(environment))
    host = given.text("spring.rabbitmq.host")
    refuse_unread(given, SPRING, harmless=("publisher-returns",))
    return host


def test_every_unread_setting_is_named_at_once_without_its_value():
    with pytest.raises(ConfigError) as caught:
        check(
            SPRING_RABBITMQ_SSL_ENABLED="true",
            SPRING_RABBITMQ_SSL_VERIFY_HOSTNAME="false",
            SERVER_SSL_KEYSTOREPASSWORD="SECRET",
            JAVA_OPTS="-Xmx1g -Djavax.net.ssl.trustStore=SECRET",
        )
    text = str(caught.value)
    for name in ("SSL_ENABLED", "VERIFY_HOSTNAME", "SERVER_SSL_KEYSTOREPASSWORD", "javax.net.ssl.trustStore"):
        assert name in text
    assert "SECRET" not in text


def test_what_is_read_off_empty_tuning_or_someone_elses_is_let_through():
    host = check(
        SPRING_RABBITMQ_HOST="variable",
        JAVA_TOOL_OPTIONS="-Dspring.rabbitmq.host=option",
        SPRING_RABBITMQ_SSL_ENABLED="False",
        SPRING_DATASOURCE_URL=" ",
        SPRING_RABBITMQ_CONNECTION_TIMEOUT="5s",
        SPRING_RABBITMQ_PUBLISHER_RETURNS="true",
        HTTP_PROXY="http://proxy",
        SERVER_NAME="web",
    )
    assert host == "option"


@pytest.fixture
async def client():
    @get("/health")
    async def health() -> str:
        return "ok"

    @post("/clear")
    async def clear() -> None:
        pass

    web = web_app("Test", [health, clear], error_body=lambda status, message, path: message)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(web), base_url="http://127.0.0.1:8080") as client:
        yield client


async def test_head_is_answered_wherever_get_is(client):
    replies = [await client.head(path) for path in ("/health", "/clear")]
    assert [(reply.status_code, reply.content) for reply in replies] == [(200, b""), (405, b"")]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 201),
        ({"Origin": "http://127.0.0.1:8080"}, 201),
        ({"Origin": "https://console.example", "Sec-Fetch-Site": "same-origin"}, 201),
        ({"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"}, 403),
        ({"Origin": "http://127.0.0.1:3000", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://127.0.0.1:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_a_page_on_another_site_can_change_nothing(client, headers, status):
    assert (await client.post("/clear", headers=headers | {"Content-Type": "text/plain"})).status_code == status
    assert (await client.get("/health", headers=headers)).status_code == 200
