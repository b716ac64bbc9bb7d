"""Choosing, editing and following dead letters in real Chromium, with slow replies and with two pages open."""

import asyncio
import json
from contextlib import asynccontextmanager

from playwright.async_api import expect

from redrive import DeadLetter, Policy, Rule
from redrive.deadletters import DeadLetters, Filter
from tests.console.conftest import in_dialog
from tests.control.support import Shop, order
from tests.scenarios.waiting import until


@asynccontextmanager
async def failed(url, letters):
    """Runs a shop in which these bodies have failed, each under the key that it maps to."""
    shop = Shop(Policy(Rule(Exception, DeadLetter())))
    shop.errors = dict.fromkeys(letters, ValueError("no price"))
    async with shop.app.running(url) as runtime:
        await asyncio.gather(*(shop.send(body, key=key) for body, key in letters.items()))
        await runtime.until_idle()
        shop.runtime, shop.letters = runtime, DeadLetters(runtime.broker, shop.app.consumers)
        yield shop


async def visit(page, link, place):
    await page.goto(link)
    await page.wait_for_url("**#overview")
    await page.goto(link.partition("#")[0] + place)


async def test_one_key_or_ticked_rows_are_chosen_and_the_address_keeps_the_place(console, url, page):
    keys = ["customer-30", "customer-305", "customer-306", "customer-307"]
    async with failed(url, {json.dumps(f"Zoë {key}").encode(): key for key in keys}) as shop:
        await visit(page, await console(shop.app), "#letters")
        await page.get_by_label("Search").fill("ZOË customer-305")
        await expect(page.locator(".letter")).to_have_count(1)
        await page.locator(".letter").click()
        other = await page.context.new_page()
        await other.goto(page.url)
        await page.reload()
        for each in (page, other):
            await expect(each.get_by_role("dialog")).to_contain_text("customer-305")
            await expect(each.get_by_label("Search")).to_have_value("ZOË customer-305")
        await other.close()
        await page.go_back()
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await page.go_back()
        await expect(page.get_by_label("Search")).to_have_value("")
        await expect(page.locator(".letter")).to_have_count(4)

        await page.get_by_label("Tick customer-305").check()
        await page.get_by_label("Tick customer-307").check()
        await page.get_by_role("button", name="Discard 2").click()
        await in_dialog(page, "Discard").click()
        await expect(page.locator(".letter")).to_have_count(2)
        await page.get_by_label("Exact key").fill("customer-30")
        await page.get_by_role("button", name="Discard 1").click()
        await in_dialog(page, "Discard").click()
        await expect(page.get_by_text("Discarded 1 dead letter")).to_be_visible()
        assert [found.letter.key async for batch in shop.letters.browse() for found in batch] == [b"customer-306"]
        await page.get_by_role("link", name="History").click()
        await expect(page.locator("tbody tr")).to_contain_text(["key customer-30", "picked by hand"])


async def test_pages_keep_their_listings_and_the_count_follows_every_change(console, url, page):
    async with failed(url, {b"order %d" % number: None for number in range(60)}) as shop:
        link = await console(shop.app)
        await visit(page, link, "#letters?text=order&page=1")
        await expect(page.get_by_text("51–60 of 60")).to_be_visible()  # noqa: RUF001
        other = await page.context.new_page()
        await visit(other, link, "#letters?text=order+59")
        for _ in range(3):
            await other.get_by_role("button", name="Refresh").click()
            await expect(other.get_by_role("button", name="Discard 1")).to_be_enabled()

        await shop.letters.discard(Filter(search="order 58"), by="the command line")
        for each in (page, other):
            await expect(each.locator(".badge")).to_have_text("59")
        await expect(page.get_by_role("button", name="Refresh · changed")).to_be_visible()
        await expect(page.get_by_text("51–60 of 60")).to_be_visible()  # noqa: RUF001
        await page.get_by_role("button", name="Discard 60").click()
        await in_dialog(page, "Discard").click()
        await expect(page.get_by_text("1 had already left the list")).to_be_visible()


async def test_a_letter_opens_before_slow_parked_keys_and_then_shows_what_it_holds(console, url, page, monkeypatch):
    parked_keys, may_read = DeadLetters.parked_keys, asyncio.Event()

    async def slowly(*arguments, **named):
        await may_read.wait()
        return await parked_keys(*arguments, **named)

    monkeypatch.setattr(DeadLetters, "parked_keys", slowly)
    async with failed(url, {b"bad": "a"}) as shop:
        await shop.send(b"later", key="a")
        await shop.runtime.until_idle()
        await visit(page, await console(shop.app), "#letters")
        await page.locator(".letter").click()
        await expect(page.get_by_role("dialog")).to_contain_text("What is parked is not known")
        may_read.set()
        await expect(page.get_by_label("Parked messages")).to_have_text("later")
        await expect(page.locator(".letter .pill")).to_have_text("1 parked")
        await expect(page.locator(".cause .parked")).to_contain_text("1 parked behind 1 letter")
        await expect(page.locator(".cause .size")).to_have_text(["1", "1"])


async def test_a_replay_says_that_it_failed_again_or_that_nothing_is_running(console, url, page):
    async with failed(url, {b"%d" % number: None for number in range(8)}) as shop:
        await visit(page, await console(shop.app), "#letters")
        await page.get_by_role("button", name="Replay 8").click()
        await order(url, "pause")
        await in_dialog(page, "Replay").click()
        await expect(page.locator(".notice.info")).to_contain_text("orders.billing is paused by an operator")
        await order(url, "resume")
        await expect(page.locator(".notice.bad")).to_contain_text("The replay failed again")
    async with shop.app.running(url) as runtime:
        await runtime.until_idle()
    await page.reload()
    await page.get_by_role("button", name="Replay 8").click()
    await in_dialog(page, "Replay").click()
    await expect(page.locator(".notice.warn", has_text="Queued 8")).to_contain_text("No process of orders.billing")


async def test_an_edit_changes_only_what_was_typed_or_is_refused_with_a_reason(console, url, page):
    bodies = {b"\xef\xbb\xbfa\r\n" + b"x" * 70_000 + b"\r\n": "long", b"M\xfcller\r\n": "latin"}
    async with failed(url, bodies | {b"a\r\nb\n": "mixed"}) as shop:
        await visit(page, await console(shop.app), "#letters")
        for body, key in bodies.items():
            await page.locator(".letter", has_text=key).click()
            await in_dialog(page, "Edit and replay").click()
            await page.get_by_role("textbox", name="Body").press("Control+End")
            await page.keyboard.type("!\n€")
            for _ in range(2):
                await page.keyboard.press("Escape")
            if key == "latin":
                await in_dialog(page, "Replay edited").click()
                await expect(page.get_by_role("alert")).to_contain_text("has no '€'")
            await page.get_by_role("textbox", name="Body").press("Backspace")
            await in_dialog(page, "Replay edited").click()
            await until(lambda body=body: body + b"!\r\n" in shop.handled)
            await expect(page.locator(".letter", has_text=key)).to_have_count(0)
        await page.locator(".letter").click()
        await expect(page.get_by_role("dialog")).to_contain_text("mixes line endings")
        await expect(in_dialog(page, "Edit and replay")).to_be_disabled()


async def test_a_slow_replay_lets_letters_open_refusals_show_and_stop_answer(console, url, page):
    async with failed(url, {b"%d" % number: None for number in range(5)}) as shop:
        await visit(page, await console(shop.app), "#letters")
        posts, released = [], asyncio.Event()

        async def slowly(route):
            posts.append(route.request.post_data_json)
            await released.wait()
            await route.continue_()

        await page.route("**/api/jobs", slowly)
        await page.get_by_role("button", name="Replay 5").click()
        await page.get_by_label("Try 10 first").uncheck()
        await page.get_by_label("At most").fill("0.01")
        await in_dialog(page, "Replay").dblclick()
        await expect(in_dialog(page, "Replay")).to_be_disabled()
        released.set()
        await expect(page.get_by_text("1 of 5")).to_be_visible()
        assert len(posts) == 1

        await page.locator(".letter").first.dblclick()
        await in_dialog(page, "Discard").click()
        await in_dialog(page, "Discard").click()
        await page.get_by_role("alert").get_by_text("is under way").click()  # A click fails on what is covered.
        await in_dialog(page, "Cancel").click()
        await in_dialog(page, "Close").click()
        await page.get_by_role("button", name="Stop").click()
        await expect(page.get_by_text("Stopped after 1 of 5")).to_be_visible()


async def test_history_has_pages_and_a_phone_has_every_button_in_reach(console, url, window):
    page = await window(viewport={"width": 360, "height": 700})
    async with failed(url, {b"%d" % number: f"customer-{number}" for number in range(53)}) as shop:
        for number in range(52):
            await shop.letters.discard(Filter(key=b"customer-%d" % number), by="ann")
        link = await console(shop.app)
        await visit(page, link, "#history")
        await page.get_by_role("button", name="Older").click()
        await expect(page.locator("tbody tr")).to_contain_text(["key customer-1ValueError", "key customer-0"])
        for view, last in (
            ("History", "td"),
            ("Dead letters", ".letter"),
            ("Policies", ".rule"),
            ("Overview", ".tile"),
        ):
            await page.locator("nav").get_by_role("link", name=view).click()
            await expect(page.locator(last).first).to_be_visible()
            ends = "parts => parts.map(part => part.getBoundingClientRect().right)"
            assert max(await page.locator("button, td, h2, nav a").evaluate_all(ends)) <= 360
