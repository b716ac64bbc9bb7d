"""The console as a service, behind a proxy that signs people in."""

import ssl

import httpx
import pytest
from playwright.async_api import expect

from redrive import DeadLetter, Policy, Rule
from redrive.cli.commands.console import AccessOptions
from redrive.errors import ConfigError
from tests.console.conftest import in_dialog
from tests.console.test_server import client_of, listing
from tests.control.support import Shop
from tools.servers import Caddy

PAUSE = {"action": "pause", "name": "orders.billing"}
TEAM = {"public_url": "https://ops.test/redrive", "trusted_proxy": ("127.0.0.1",), "user_header": "X-Forwarded-User"}


@pytest.fixture(scope="module")
def proxy():
    with Caddy({"ann": "ann-password", "bob": "bob-password"}) as proxy:
        yield proxy


async def test_behind_a_proxy_an_operator_is_named_and_a_reader_changes_nothing(console, url, window, proxy):
    shop = Shop(Policy(Rule(Exception, DeadLetter())))
    shop.errors = {b"bad": ValueError()}

    async def signed_in(name):
        login = {"username": name, "password": f"{name}-password"}
        page = await window(ignore_https_errors=True, http_credentials=login)
        await page.goto(f"{proxy.url}/ops/redrive#letters")
        await page.locator(".letter").click()
        await expect(page.get_by_role("dialog")).to_contain_text("Traceback")
        return page

    async with shop.app.running(url) as runtime:
        await shop.send(b"bad")
        await runtime.until_idle()
        access = TEAM | {"public_url": f"{proxy.url}/ops/redrive"}
        link = await console(shop.app, port=proxy.upstream_port, operator=("ann",), **access)

        reader = await signed_in("bob")
        await expect(reader.locator(".user")).to_have_text("bob read-only")
        await expect(reader.get_by_role("button", name="Discard")).to_have_count(0)
        trust, claim = ssl.create_default_context(cafile=proxy.certificates.ca), {"X-Forwarded-User": "ann"}
        async with httpx.AsyncClient(base_url=link, verify=trust, headers=claim, trust_env=False, timeout=60) as client:
            assert (await client.get("/api/state")).status_code == 401
            client.auth = ("bob", "bob-password")
            discard = {"verb": "discard", "scan": (await listing(client))["id"], "count": 1}
            for path, body in (("jobs", discard), ("commands", PAUSE), ("jobs/1/stop", {})):
                assert (await client.post(f"/api/{path}", json=body)).status_code == 403

        operator = await signed_in("ann")
        await in_dialog(operator, "Discard").click()
        await in_dialog(operator, "Discard").click()
        await expect(operator.get_by_text("Discarded 1 dead letter")).to_be_visible()
        await operator.get_by_role("link", name="History").click()
        await expect(operator.locator("tbody tr")).to_contain_text(["ann (console)"])


async def test_a_name_is_believed_only_from_the_proxy_under_the_public_name(console, url, proxy):
    app, port, ann = Shop().app, proxy.claim_port(), ("X-Forwarded-User", "ann")
    groups = {"groups_header": "X-Groups", "operator_group": ("on-call",)}

    async def ask(*headers, source="127.0.0.2", host="ops.test"):
        async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(local_address=source), timeout=60) as client:
            reply = await client.get(f"http://127.0.0.1:{port}/api/app", headers=[("Host", host), *headers])
        return reply.json().get("user", reply.status_code)

    async with app.running(url):
        await console(app, port=port, **TEAM | groups | {"trusted_proxy": ("127.0.0.2",)})
        assert await ask(ann) == {"name": "ann", "read_only": True}
        assert await ask(ann, ("X-Groups", "staff, on-call")) == {"name": "ann", "read_only": False}
        assert await ask() == 401
        assert await ask(ann, ("X-Forwarded-User", "bob")) == 400
        assert await ask(ann, host="other.test") == 403
        assert await ask(ann, ("Origin", "https://other.test")) == 403
        assert await ask(ann, ("X-Forwarded-For", "127.0.0.2"), source="127.0.0.1") == 403


async def test_with_a_token_no_header_names_the_user_and_read_only_holds(console, url):
    app = Shop().app
    async with app.running(url), client_of(await console(app, read_only=True)) as client:
        client.headers["X-Forwarded-User"] = "ann"
        assert "@" in (await client.get("/api/app")).json()["user"]["name"]
        assert (await client.post("/api/commands", json=PAUSE)).status_code == 403
        del client.headers["authorization"]
        assert (await client.get("/api/app")).status_code == 401


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"listen": "0.0.0.0"}, "signs people in"),
        ({"listen": ""}, "signs people in"),
        (TEAM | {"listen": "0.0.0.0", "trusted_proxy": ()}, "--trusted-proxy"),
        ({"operator": ("ann",)}, "--user-header"),
        (TEAM | {"trusted_proxy": ("0.0.0.0/0",)}, "every address"),
        (TEAM | {"trusted_proxy": ("proxy",)}, "an address or a network"),
        (TEAM | {"public_url": "ops.test"}, "--public-url must be"),
        (TEAM | {"user_header": "X-User:"}, "not a header's name"),
        (TEAM | {"operator_group": ("on-call",)}, "--groups-header"),
    ],
)
def test_options_that_would_leave_the_console_open_are_refused(options, words):
    with pytest.raises(ConfigError, match=words):
        AccessOptions(port=8765, **options).sign_in()
