"""The overview, in real Chromium, when a part of the system falls silent."""

import asyncio
import re
import signal
import sqlite3
from contextlib import closing

from msgspec import structs
from playwright.async_api import expect

from redrive.engine.status import Status
from redrive.errors import Unavailable
from redrive.outbox import Outbox
from tests.cli.conftest import shell  # noqa: F401
from tests.console.conftest import in_dialog
from tests.control.support import Shop, view

UNKNOWN = "\N{EN DASH}"
BLOCKING = """
app = App("billing")

@app.consumer("orders")
async def bill(body: bytes):
    time.sleep(200)
"""


def figure(page, label):
    return page.locator(".tile", has_text=label).locator("b")


async def test_a_blocked_loop_does_not_answer_and_a_suspended_console_is_out_of_date(shell, url, page, monkeypatch):  # noqa: F811
    monkeypatch.setenv("REDRIVE_RELEASE", "1.4.2")
    shell.write("shop.py", BLOCKING)
    shell.start("run", "shop:app")
    server = shell.start("console", "shop:app")
    lines = await asyncio.to_thread(lambda: [server.stdout.readline() for _ in range(3)])
    await page.goto(lines[2].decode().strip())
    process = page.get_by_role("row").filter(has_text="1.4.2")
    await expect(process).to_contain_text("ready")

    server.send_signal(signal.SIGSTOP)
    await expect(page.locator(".bar").get_by_text("Out of date")).to_be_visible()
    await expect(page.get_by_label("orders.billing").locator(".pill")).to_have_text("Unknown")
    await expect(figure(page, "Lag")).to_have_text(UNKNOWN)
    server.send_signal(signal.SIGCONT)
    await expect(page.get_by_label("orders.billing").locator(".pill")).to_have_text("Running")

    await asyncio.to_thread(shell.run, "publish", "orders", "-", input=b"1\n")
    await expect(process).to_contain_text("Does not answer")
    await expect(page.get_by_label("orders.billing").locator(".pill")).to_have_text("Does not answer")


async def test_a_double_click_gives_one_order(console, url, page):
    shop, sent = Shop(), []
    shop.errors = {b"1": ValueError(), b"2": ValueError()}
    page.on("request", lambda request: request.url.endswith("/commands") and sent.append(request.post_data_json))
    async with shop.app.running(url) as runtime:
        await shop.send(b"1", b"2")
        await view(url, lambda found: found.held_count == 2)
        del shop.errors[b"1"], shop.errors[b"2"]
        await page.goto(await console(shop.app))
        await page.get_by_role("button", name="Retry now").first.dblclick()
        await expect(page.get_by_role("button", name="Retry now")).to_have_count(1)

        await page.get_by_role("button", name="Pause").click()
        await in_dialog(page, "Pause").click()
        await page.get_by_role("button", name="Resume").dblclick()
        await expect(page.get_by_role("button", name="Pause")).to_be_enabled()
        assert [request["action"] for request in sent] == ["retry_now", "pause", "resume"]
        assert len(runtime.held()) == 1 and await page.get_by_role("dialog").count() == 0
        await page.keyboard.press("4")
        await expect(page.locator("tbody tr")).to_contain_text(["resumed", "paused", "retried"])


async def test_figures_are_unknown_while_an_outboxs_database_or_the_broker_is_silent(
    console, url, page, tmp_path, monkeypatch
):
    async def refuse(*_, **__):
        raise Unavailable("the database is down")

    monkeypatch.setattr("redrive.console.monitor._BROKER_TIMEOUT", 1)

    async def hang(*_, **__):
        await asyncio.Event().wait()

    shop, outbox = Shop(sqlite={"max_message_bytes": 1000}), Outbox(f"sqlite:///{tmp_path}/shop.db")
    async with shop.app.running(url) as runtime, outbox.relaying(shop.app):
        with closing(sqlite3.connect(tmp_path / "shop.db", timeout=60)) as connection, connection:
            outbox.add_sync(connection, "receipts", b"x" * 2000)
        await page.goto(await console(shop.app))
        await expect(page.get_by_role("button", name="Discard")).to_be_visible()
        with monkeypatch.context() as patch:
            patch.setattr(outbox, "snapshot", refuse)
            patch.setattr(outbox, "events", refuse)
            await expect(page.get_by_text("The database of redrive_outbox does not answer")).to_be_visible()
            await expect(page.get_by_role("button", name="Discard")).to_be_visible()

            await expect(figure(page, "Lag")).to_have_text("0")
            patch.setattr(type(runtime.broker), "lag", hang)
            await expect(page.get_by_text(re.compile("The broker has not answered"))).to_be_visible()
            await expect(figure(page, "Lag")).to_have_text(UNKNOWN)
            await expect(page.get_by_label("orders.billing").locator(".pill")).to_have_text("Unknown")


async def test_the_brake_a_lowered_concurrency_and_a_guard_that_is_down_are_named(console, url, page, monkeypatch):
    snapshot = Status.snapshot
    monkeypatch.setattr(Status, "snapshot", lambda *it: structs.replace(snapshot(*it), concurrency=3, guards_down=2))
    shop = Shop(consumer={"brake": 5, "concurrency": 8})
    shop.errors = {b"bad": KeyError("price")}
    async with shop.app.running(url):
        await shop.send(*[b"bad"] * 20)
        await page.goto(await console(shop.app))
        card = page.get_by_label("orders.billing")
        await expect(card.locator(".pill")).to_have_text("Brake on")
        await expect(card).to_contain_text("It runs 3 of its 8 tries at once")
        await expect(card).to_contain_text("2 guards are down")
        await expect(card).not_to_contain_text("It resumes by itself")
