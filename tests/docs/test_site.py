"""The site's build refuses a faulty manual, and what it builds works with no other host."""

import asyncio
import functools
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.async_api import async_playwright

from tests.console.conftest import FLAGS
from tools.browser import chromium_on_path
from tools.site.build import build

MANUAL = {
    "README.md": "# Shop\n\nSee [the manual](docs/index.md#a-park_for-of-0).\n",
    "Dockerfile": "FROM scratch\n",
    "docs/.nav.yml": "nav:\n  - index.md\n  - how-to/*.md\n",
    "docs/index.md": "# Home\n\n## A `park_for` of 0\n\nBuild [the image](../Dockerfile).\n",
    "docs/how-to/draw.md": "# Drawing\n\n```mermaid\nstateDiagram-v2\n    ready --> running\n```\n",
}


def build_manual(folder, changes):
    for name, text in (MANUAL | changes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return build(folder, folder / "build")


@pytest.mark.parametrize(
    ("page", "text", "named"),
    [
        ("docs/how-to/new.md", "See [this](gone.md).", "gone.md"),
        ("docs/how-to/new.md", "See [this](../index.md#gone).", "anchor does not exist"),
        ("examples/README.md", "See [this](../README.md#gone).", "anchor does not exist"),
        ("docs/elsewhere/new.md", "Nothing leads here.", "elsewhere/new.md"),
    ],
)
def test_a_broken_link_or_a_page_outside_the_navigation_fails_the_build(page, text, named, tmp_path, capfd):
    with pytest.raises(SystemExit) as refusal:
        build_manual(tmp_path, {page: f"# New\n\n{text}\n"})
    assert named in str(refusal.value) + "".join(capfd.readouterr())


async def test_diagrams_linked_files_and_search_need_no_other_host(tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=build_manual(tmp_path, {}))
    foreign = []

    async def refuse(route):
        foreign.append(route.request.url)
        await route.abort()

    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        serving = asyncio.get_running_loop().run_in_executor(None, server.serve_forever)
        site = f"http://127.0.0.1:{server.server_port}/"
        try:
            async with async_playwright() as playwright:
                browser = await playwright.chromium.launch(executable_path=chromium_on_path(), args=FLAGS)
                page = await browser.new_page()
                page.set_default_timeout(60_000)
                await page.route(lambda url: not url.startswith(site), refuse)

                await page.goto(f"{site}how-to/draw.html")
                # The theme puts this in place of the diagram's source once it is drawn.
                await page.locator("div.mermaid").wait_for()

                await page.goto(f"{site}index.html")
                await page.get_by_role("link", name="the image").click()
                await page.get_by_text("scratch").wait_for()

                # The button does nothing until the theme's script has made the search box.
                box = page.get_by_placeholder("Search")
                await box.wait_for(state="attached")
                await page.locator(".md-search__button").click()
                await box.fill("park_for")
                await page.locator("a[href*='index.html'][href*='h=park_for']").first.wait_for()
                await browser.close()
        finally:
            server.shutdown()
            await serving
    assert foreign == []
