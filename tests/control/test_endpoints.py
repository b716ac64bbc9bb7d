import httpx
import pytest

from redrive import ConfigError
from redrive.control import Endpoints
from tests.control.support import TOKEN, Shop, samples

PAUSE = {"app": "billing", "request": {"action": "pause"}}
BEARER = {"authorization": f"Bearer {TOKEN}"}


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(Endpoints(app)), base_url="http://localhost/ops")


async def test_an_embedded_app_is_ready_only_while_it_runs(url):
    app = Shop().app
    client = client_of(app)
    assert (await client.get("/health/ready")).json()["reasons"] == ["The app is starting"]
    async with app.running(url):
        assert (await client.get("/health/ready/")).status_code == 200
    assert (await client.get("/health/ready")).status_code == 503
    assert (await client.get("/health/live")).status_code == 200


async def test_a_missing_worker_fails_readiness_but_not_liveness(url, monkeypatch):
    monkeypatch.setenv("REDRIVE_WORKER", "77:0:2")
    app = Shop().app
    async with app.running(url), client_of(app) as client:
        assert (await client.get("/health/ready")).json()["reasons"] == ["Worker 1 does not answer"]
        assert (await client.get("/health/live")).status_code == 200
        assert samples((await client.get("/metrics")).text, "redrive_worker_up") == [1, 0]


@pytest.mark.parametrize(
    ("token", "request_", "status"),
    [
        ("", {"json": PAUSE, "headers": {"authorization": "Bearer "}}, 403),
        (TOKEN, {"json": PAUSE}, 401),
        (TOKEN, {"json": {**PAUSE, "app": "shipping"}, "headers": BEARER}, 409),
        (TOKEN, {"content": b"\xff{", "headers": BEARER}, 400),
        (TOKEN, {"content": b" " * 2**21, "headers": BEARER}, 413),
        (f"{TOKEN}\r\n", {"json": PAUSE, "headers": BEARER}, 200),
    ],
)
async def test_control_over_http_needs_the_token_and_the_apps_name(url, monkeypatch, token, request_, status):
    monkeypatch.setenv("REDRIVE_CONTROL_TOKEN", token)
    app = Shop().app
    async with app.running(url) as runtime, client_of(app) as client:
        assert (await client.post("/control", **request_)).status_code == status
        assert bool(runtime.not_ready()) == (status == 200)


def test_a_short_token_is_refused(monkeypatch):
    monkeypatch.setenv("REDRIVE_CONTROL_TOKEN", "secret")
    with pytest.raises(ConfigError, match="16 or more"):
        Endpoints(Shop().app)
