"""What each kind of answer from the User service does to a POST, and to the breaker."""

import asyncio
import socket
from pathlib import Path

import pytest

from redrive.guard import live_guards

COMMAND = "hystrix.command.User.getById"
TIMEOUT = f"{COMMAND}.execution.isolation.thread.timeoutInMilliseconds"


@pytest.fixture
def posting(start):
    """Starts the service with a breaker that one counted failure opens."""

    async def posting(*lines):
        breaker = f"{COMMAND}.circuitBreaker"
        touchy = f"{breaker}.requestVolumeThreshold=1", f"{breaker}.sleepWindowInMilliseconds=999000"
        Path("config.properties").write_text("\n".join((f"{TIMEOUT}=60000", *touchy, *lines)))
        client = await start()

        async def post():
            return (await client.post("/api/v1/ads", json={"title": "Bicycle"})).status_code

        return post

    return posting


@pytest.mark.parametrize(
    ("status", "body", "expected", "counts_as_error"),
    [
        (200, b'{"premiumUser": true, "id": 42}', 201, False),
        (200, b'{"premiumUser": false}', 403, False),
        (200, b'\xef\xbb\xbf{"premiumUser": true}', 201, False),
        (200, b"{}", 403, False),
        (200, b"", 403, False),
        (404, b'{"premiumUser": true}', 403, False),
        (429, b"", 403, False),
        (500, b'{"premiumUser": true}', 403, True),
        (None, b"", 403, True),
        (None, b"SSH-2.0-OpenSSH\r\n\r\n", 403, True),
        (302, b'{"premiumUser": true}', 403, True),
        (200, b"<html>", 403, True),
        pytest.param(200, b'{"premiumUser": true}' + b" " * 2**21, 403, True, id="endless"),
    ],
)
async def test_an_answer(posting, users, caplog, status, body, expected, counts_as_error):
    post = await posting()
    users.status, users.body = status, body
    assert await post() == expected
    assert ("Using the fallback: the call through guard 'User.getById' failed" in caplog.text) == counts_as_error
    users.status, users.body, users.calls = 200, b'{"premiumUser": true}', []
    assert (await post(), len(users.calls)) == ((403, 0) if counts_as_error else (201, 1))
    assert ("its circuit is open" in caplog.text) == counts_as_error


async def test_a_user_service_that_is_down(posting, monkeypatch, caplog):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("USER_ROUTE", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        assert await (await posting())() == 403
    assert "ClientConnectorError" in caplog.text
    assert "opened" in caplog.text


async def test_a_time_out_logs_the_limit_and_the_command_key(posting, users, caplog):
    users.answering.clear()
    assert await (await posting(f"{TIMEOUT}=50"))() == 403
    assert "guard 'User.getById' timed out after 50 ms" in caplog.text
    assert "opened" in caplog.text


async def test_the_client_has_no_shorter_time_out_of_its_own(posting, users):
    users.delay = 4.3
    assert await (await posting())() == 201


async def test_a_full_pool(posting, users, caplog):
    post = await posting("hystrix.threadpool.User.coreSize=2")
    users.answering.clear()
    held = asyncio.gather(post(), post())
    while len(users.calls) < 2:
        await asyncio.sleep(0.01)
    assert await post() == 403
    users.answering.set()
    assert await held == [201, 201]
    assert "its bulkhead of 2 is full" in caplog.text
    assert "opened" in caplog.text


async def test_a_disabled_fallback(posting, users, caplog):
    users.status = 503
    assert await (await posting(f"{COMMAND}.fallback.enabled=false"))() == 403
    assert "The fallback is disabled" in caplog.text
    assert "Using the fallback" not in caplog.text


async def test_system_properties_set_a_proxy_and_beat_the_files(posting, users, monkeypatch, tmp_path):
    (tmp_path / "more.properties").write_text(f"{TIMEOUT}=50000\n{COMMAND}.circuitBreaker.forceOpen=true")
    options = (
        f"-Xmx1g -Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={users.server_port}"
        f" -D{COMMAND}.circuitBreaker.forceOpen=false"
        f" -Darchaius.configurationSource.additionalUrls={(tmp_path / 'more.properties').as_uri()}"
    )
    monkeypatch.setenv("JAVA_OPTS", options)
    assert await (await posting())() == 201
    assert users.calls == [f"{users.url}/api/v1.0/users/42"]  # Only a proxy is asked for a whole URL.
    assert 50 in [guard.settings.timeout for guard in live_guards() if guard.name == "User.getById"]
