import httpx

from redrive.control import Endpoints
from tests.control.support import Shop, samples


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
    monkeypatch.setenv("REDRIVE_WORKER", "0:2:")
    app = Shop().app
    async with app.running(url), client_of(app) as client:
        assert (await client.get("/health/ready")).json()["reasons"] == ["Worker 1 does not answer"]
        assert (await client.get("/health/live")).status_code == 200
        assert samples((await client.get("/metrics")).text, "redrive_worker_up") == [1, 0]
