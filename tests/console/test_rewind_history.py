"""A rewind in the console's history."""

from playwright.async_api import expect

from redrive.cli.connection import connected, terminal_health
from redrive.control.rewind import Rewind
from tests.console.test_letters_page import failed, visit


async def test_history_names_who_rewound_and_how_far(console, url, page):
    async with failed(url, {b"1": None}) as shop:
        pass
    async with connected(shop.app.broker(url, {}, terminal_health())) as broker:
        await Rewind(broker, [shop.app.consumers[0].subscription], 0).run(by="ann")
    await visit(page, await console(shop.app), "#history")
    row = page.locator("tbody tr")
    for text in ("rewound", "to 1970-01-01T00:00:00.000Z, 1 to run again, 0 skipped", "ann"):
        await expect(row).to_contain_text(text)
