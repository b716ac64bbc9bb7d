from playwright.async_api import expect

from redrive.cli.target import load_service
from redrive.service import ServiceOptions
from tests.cli.conftest import shell  # noqa: F401

SHOP = """
    from redrive import Pause, Policy, Retry, Rule

    app = App("billing")

    @app.consumer("orders", policy=Policy(Rule(OSError, Pause(limit=4), Retry(2, 1), Retry(3, 60))))
    async def bill(order: dict): ...
"""


async def test_policies_says_what_explain_says(console, page, shell):  # noqa: F811
    shell.write("paused_shop.py", SHOP)
    explained = " ".join(shell.run("explain", "paused_shop:app").stdout.split())
    await page.goto(await console(load_service("paused_shop:app", ServiceOptions(), None).app))
    await page.get_by_role("link", name="Policies").click()
    rule = page.locator(".rule").first
    await expect(rule.locator(".step")).to_have_text(["Pause", "Retry(2)", "Retry(3)", "DeadLetter"])
    await expect(rule).to_contain_text("once it has been held for 4 s")
    await rule.get_by_text("Each try").click()
    for text in await page.locator(".notes p, .rule p, .rule:has([open]) tbody tr").all_inner_texts():
        assert " ".join(text.split()) in explained
