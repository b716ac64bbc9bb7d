"""The page, in real Chromium."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from playwright.async_api import expect

from redrive import DeadLetter, Policy, Rule
from redrive.outbox import Outbox
from tests.console.conftest import in_dialog
from tests.control.support import Shop
from tests.deadletters.test_parked import remove_letters
from tests.scenarios.waiting import until

AT_ONCE = Policy(Rule(Exception, DeadLetter()))
MARKUP = "<img src=/page/icon.svg class=planted><b class=planted>bold</b>"


async def test_an_operator_finds_a_cause_and_replays_its_group_by_keyboard(console, url, page):
    shop, francs = Shop(AT_ONCE), [b'{"id": %d}' % number for number in range(60)]
    shop.errors = {body: LookupError(f"no rate for CHF in order {place}") for place, body in enumerate(francs)}
    shop.errors[b"minus"] = ValueError("negative amount")
    async with shop.app.running(url) as runtime:
        await shop.send(*shop.errors)
        await runtime.until_idle()
        shop.errors = {}
        await page.goto(await console(shop.app))
        await expect(page.get_by_role("link", name="Dead letters 61 2 causes")).to_be_visible()
        assert "token" not in page.url

        await page.keyboard.type("/chf")
        await expect(page.locator(".cause")).to_have_count(2)
        await page.keyboard.type("\nj\n")
        await expect(page.locator(".cause[aria-pressed=true]")).to_contain_text("no rate for CHF in order #")
        await expect(page.locator("[aria-label=Letters] h2")).to_have_text("LookupError")
        await expect(page.get_by_role("button", name="Replay 60")).to_be_enabled()
        await page.keyboard.press("r")
        await expect(page.get_by_role("dialog")).to_contain_text("Replay 60 dead letters?")
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Replayed 60 dead letters")).to_be_visible()
        await runtime.until_idle()
        assert sorted(shop.handled) == sorted(francs)

        await page.get_by_label("Search").fill("")
        await expect(page.locator(".letter")).to_have_count(1)
        await page.locator(".letter", has_text="minus").click()
        await in_dialog(page, "Edit and replay").click()
        await page.get_by_role("textbox", name="Body").fill("plus")
        await in_dialog(page, "Replay edited").click()
        await expect(page.get_by_text("No dead letters")).to_be_visible()
        await until(lambda: shop.handled[-1] == b"plus")
        await page.keyboard.press("4")
        await expect(page.locator("tbody tr")).to_contain_text(["minus", "60"])


async def test_odd_letters_stay_text_with_no_process_running(console, url, page):
    shop, marked = Shop(AT_ONCE), f"{MARKUP}\x1b[2J\u202e".encode()
    shop.errors = {marked: ValueError(MARKUP), b"\xff\x00\xfe": KeyError(), b"huge" * 500_000: OSError()}
    async with shop.app.running(url) as runtime:
        for number, body in enumerate(shop.errors):
            await shop.app.publish("orders", body, key=f"{MARKUP}{number}", headers={MARKUP: MARKUP, "raw": b"\xff"})
        await runtime.until_idle()
        await runtime.engines[0].feed.flush()
        runtime.engines[0].controls.pause("ann")
        await shop.send(b"waiting")
    link = await console(shop.app)
    await page.goto(link.partition("#")[0])
    await expect(page.get_by_text("Open the whole link")).to_be_visible()
    await page.goto(link)
    await expect(page.get_by_text("No process of billing is running")).to_be_visible()
    await expect(page.locator(".tile", has_text="Lag").locator("b")).to_have_text("1")
    await page.keyboard.press("3")
    await expect(page.locator(".rule").first).to_contain_text("orders.billing.error")

    await page.keyboard.press("2")
    for preview, shown in (
        ("\\u001b", f"{MARKUP}\\u001b[2J\\u202e"),
        ("\\xff", "ff 00 fe"),
        ("huge", "Only its start"),
    ):
        await page.locator(".letter", has_text=preview).click()
        await expect(page.get_by_role("dialog")).to_contain_text(shown)
        await expect(page.locator("dt", has_text=MARKUP)).to_be_visible()
        assert await page.locator(".planted").count() == 0
        await page.keyboard.press("Escape")


async def test_an_operator_pauses_and_deals_with_held_messages_and_events(console, url, page, tmp_path):
    shop, outbox = Shop(sqlite={"max_message_bytes": 1000}), Outbox(f"sqlite:///{tmp_path}/shop.db")
    shop.errors = {b"1": ValueError(MARKUP)}
    async with shop.app.running(url) as runtime, outbox.relaying(shop.app):
        with closing(sqlite3.connect(tmp_path / "shop.db", timeout=60)) as connection, connection:
            outbox.add_sync(connection, "receipts", b"x" * 2000)
        await shop.send(b"1", b"2", key="a")
        await page.goto(await console(shop.app))

        await page.get_by_role("button", name="Pause").click()
        await page.get_by_label("Reason").fill(MARKUP)
        await in_dialog(page, "Pause").click()
        await expect(page.locator(".card .notice")).to_contain_text(MARKUP)
        assert runtime.engines[0].controls.paused
        await page.get_by_role("button", name="Resume").click()

        await page.get_by_role("button", name="Retry now").click()
        await until(lambda: runtime.held()[0].tries == 2)
        assert await page.locator(".planted").count() == 0
        await page.get_by_role("button", name="Dead-letter").click()
        await in_dialog(page, "Dead-letter").click()
        await until(lambda: shop.handled == [b"2"])

        await page.get_by_role("button", name="Discard").click()
        await in_dialog(page, "Discard").click()
        await until(lambda: outbox.latest.depth == 0)


@pytest.mark.parametrize(("key", "verb"), [("d", "Discard"), ("r", "Replay")])
async def test_a_confirmation_names_what_it_acts_on_though_replies_are_slow(console, url, page, key, verb):
    shop, released = Shop(AT_ONCE, {"brake": None}), asyncio.Event()
    shop.errors = {b"few %d" % n: KeyError("no account") for n in range(8)}
    shop.errors |= {b"many %d" % n: ValueError(f"no rate {MARKUP}") for n in range(297)}

    async def slowly(route):
        await released.wait()
        await route.continue_()

    async with shop.app.running(url) as runtime:
        await shop.send(*shop.errors)
        await runtime.until_idle()
        shop.errors = {}
        await page.goto(await console(shop.app))
        await page.keyboard.press("2")
        await page.locator(".cause", has_text="KeyError").click()
        await expect(page.get_by_role("button", name="Replay 8", exact=True)).to_be_enabled()

        await page.route("**/api/scans/*", slowly)
        await page.locator(".cause", has_text="ValueError").click()
        await page.keyboard.press(key)
        assert await page.get_by_role("dialog").count() == 0
        released.set()
        await expect(page.get_by_role("button", name="Replay 297")).to_be_enabled()

        # A search is under way as the key is pressed, and its reply arrives behind the dialog.
        await page.evaluate(
            """key => {
                const search = document.getElementById("search");
                search.value = "many 1";
                search.dispatchEvent(new Event("input"));
                document.querySelector(`[data-hotkey=${key}]`).click();
            }""",
            key,
        )
        await expect(page.get_by_role("button", name="Replay 111")).to_be_attached()
        await expect(page.get_by_role("dialog")).to_contain_text(f"{verb} 297 dead letters?")
        await in_dialog(page, verb).click()
        await expect(page.get_by_text("This listing is out of date")).to_be_visible()
        await in_dialog(page, "Cancel").click()

        await page.keyboard.press(key)
        for words in (f"{verb} 111 dead letters?", f"ValueError no rate {MARKUP}", "orders.billing", "many 1"):
            await expect(page.get_by_role("dialog")).to_contain_text(words)
        await in_dialog(page, verb).click()
        await expect(page.get_by_text(f"{verb}ed 111 dead letters")).to_be_visible()
        await page.get_by_label("Search").fill("")
        await expect(page.locator(".cause .size")).to_have_text(["194", "186", "8"])


async def test_an_operator_sees_what_is_parked_releases_it_and_is_warned_before_a_replay(console, url, page):
    shop = Shop(AT_ONCE)
    shop.errors = {b"bad": ValueError("no price"), b"worse": KeyError("no account")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"bad", MARKUP.encode(), b"2", key="a")
        await shop.send(b"worse", b"3", key="b")
        await shop.send(b"worse")
        await runtime.until_idle()
        shop.errors = {}
        await page.goto(await console(shop.app))
        await page.get_by_role("link", name="Parked 3 2 keys").click()
        await expect(page.get_by_role("button", name="Replay 3")).to_be_enabled()

        await page.locator(".letter", has_text="2 parked").click()
        await expect(page.get_by_label("Parked messages").locator("li")).to_have_text([MARKUP, "2"])
        assert await page.locator(".planted").count() == 0
        await in_dialog(page, "Release key").click()
        await expect(page.get_by_role("dialog").last).to_contain_text("2 parked messages will then run")
        await page.keyboard.press("Enter")  # Which cancels.
        await expect(page.get_by_role("dialog")).to_have_count(1)
        await in_dialog(page, "Release key").click()
        await in_dialog(page, "Release").click()
        await until(lambda: shop.handled == [MARKUP.encode(), b"2"])

        await page.locator(".letter", has_text="overtaken").click()
        await in_dialog(page, "Replay").click()
        await expect(page.get_by_role("dialog").last).to_contain_text("will run after newer messages of its key")
        await in_dialog(page, "Replay").click()
        await until(lambda: shop.handled[-1] == b"bad")

        await expect(page.locator(".letter")).to_have_count(2)
        await page.get_by_role("button", name="Release 1 key").click()
        await in_dialog(page, "Release").click()
        await until(lambda: shop.handled[-1] == b"3")
        await page.keyboard.press("4")
        await expect(page.locator("tbody tr")).to_contain_text(["released", "replayed", "released"])


async def test_a_key_held_by_a_missing_letter_is_seen_with_no_letter_and_no_process(console, url, page):
    shop = Shop(AT_ONCE)
    shop.errors = {b"bad": ValueError("no price")}
    async with shop.app.running(url) as runtime:
        await shop.send(b"bad", b"1", b"2", key=MARKUP)
        await runtime.until_idle()
        await remove_letters(runtime, shop.app, [b"bad"])
    await page.goto(await console(shop.app))
    await page.get_by_role("link", name="Parked 2 1 key").click()
    await expect(page.get_by_text("No dead letters")).to_be_visible()
    await expect(page.get_by_label("Missing letters")).to_contain_text(MARKUP)
    await page.get_by_role("button", name="Release 1 key").click()
    await expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert await page.locator(".planted").count() == 0
    await in_dialog(page, "Release").click()
    await expect(page.get_by_text("Released 1 key")).to_be_visible()
    await expect(page.get_by_label("Missing letters")).to_have_count(0)
    async with shop.app.running(url) as runtime:
        await runtime.until_idle()
    assert shop.handled == [b"1", b"2"]


async def test_a_replayed_letter_stops_being_missing_once_it_has_run(console, url, page):
    shop = Shop(AT_ONCE)
    shop.errors = {b"bad": ValueError("no price"), b"worse": KeyError()}
    async with shop.app.running(url) as runtime:
        await shop.send(b"bad", b"1", key="a")
        await shop.send(b"worse")
        await runtime.until_idle()
    shop.errors = {}
    await page.goto(await console(shop.app))
    await page.get_by_role("link", name="Parked 1 1 key").click()
    await expect(page.get_by_role("button", name="Replay 2")).to_be_enabled()
    await page.locator(".letter", has_text="1 parked").click()
    await in_dialog(page, "Replay").click()
    await expect(page.get_by_role("dialog").last).not_to_contain_text("newer messages")
    await in_dialog(page, "Replay").click()
    await expect(page.get_by_label("Missing letters")).to_be_visible()
    async with shop.app.running(url):
        await expect(page.get_by_label("Missing letters")).to_have_count(0)
        await until(lambda: shop.handled == [b"bad", b"1"])
