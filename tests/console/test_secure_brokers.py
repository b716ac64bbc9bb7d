"""The console against brokers that need TLS and a login."""

import pytest
from playwright.async_api import expect

from redrive import DeadLetter, Policy, Rule
from tests.console.conftest import in_dialog
from tests.control.support import Shop
from tests.scenarios.waiting import until
from tools.servers import Kafka, RabbitMQ

pytestmark = pytest.mark.soak


@pytest.fixture(params=["kafka", "rabbitmq"])
def secured(request):
    """A broker's URL and options, and its password."""
    if request.param == "rabbitmq":
        with RabbitMQ(tls=True) as server:
            yield server.tls_url, {"ca_file": server.certificates.ca}, server.password
        return
    with Kafka(sasl_ssl=True) as server:
        options = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(server.certificates.ca),
            "sasl.mechanism": "PLAIN",
            "sasl.username": server.username,
            "sasl.password": server.password,
        }
        yield server.sasl_ssl_url, options, server.password


async def test_a_letter_is_replayed_and_no_reply_holds_the_password(secured, console, page):
    url, options, password = secured
    shop, replies = Shop(Policy(Rule(Exception, DeadLetter()))), []
    shop.errors = {b"bad": ValueError("no price")}

    async def noting(route):
        reply = await route.fetch()
        replies.append(await reply.text())
        await route.fulfill(response=reply)

    async with shop.app.running(url, options=options) as runtime:
        await shop.send(b"bad", b"later", key="a")
        await runtime.until_idle()
        shop.errors = {}
        await page.route("**/api/**", noting)
        await page.goto(await console(shop.app, url, options))
        await expect(page.locator(".card .pill").first).to_have_text("Running")
        await page.get_by_role("link", name="Dead letters 1 1 cause").click()
        await page.locator(".letter").click()
        await expect(page.get_by_label("Parked messages")).to_have_text("later")
        await in_dialog(page, "Replay").click()
        await in_dialog(page, "Replay").click()
        await expect(page.get_by_text("Replayed 1 dead letter")).to_be_visible()
        await until(lambda: shop.handled == [b"bad", b"later"])
        await page.get_by_role("link", name="History").click()
        await expect(page.locator("tbody tr")).to_contain_text(["key a"])
        await page.unroute_all(behavior="wait")
    assert replies
    assert not any(password in reply for reply in replies)
