import asyncio
import re

import pytest
from playwright.async_api import async_playwright, expect

from redrive import Service
from redrive.cli.commands.console import AccessOptions, serve_console
from tests.control.support import quick_heartbeats, url  # noqa: F401
from tests.scenarios.waiting import until
from tools.browser import chromium_on_path

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=60_000)


@pytest.fixture
async def window():
    """Opens a browser window with these settings, and returns its page. An error in any page fails the test."""
    faults = []

    async def open_window(**settings):
        context = await browser.new_context(**settings)
        context.set_default_timeout(60_000)
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        return await context.new_page()

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium_on_path(), args=FLAGS)
        yield open_window
        await browser.close()
    assert faults == []


@pytest.fixture
async def page(window):
    return await window()


def in_dialog(page, name):
    return page.get_by_role("dialog").last.get_by_role("button", name=name, exact=True)


@pytest.fixture
async def console(url, quick_heartbeats, capsys):  # noqa: F811
    """Starts an app's console, and returns the link that it prints."""
    tasks = []

    async def start(app, broker=url, options=None, **access):
        tasks.append(
            asyncio.create_task(serve_console(app, Service(app, broker, options), access=AccessOptions(**access)))
        )
        printed = []

        def link():
            if tasks[-1].done():
                tasks[-1].result()
            printed.append(capsys.readouterr().out)
            return re.search(r"https?://\S+", "".join(printed))

        await until(link)
        return link()[0]

    yield start
    for task in tasks:
        task.cancel()
        await asyncio.wait([task])
