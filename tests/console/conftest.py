import asyncio
import re

import pytest

from redrive import Service
from redrive.cli.commands.console import serve_console
from tests.control.support import runtime_folder, url  # noqa: F401
from tests.scenarios.waiting import until


@pytest.fixture
async def console(url, capsys):  # noqa: F811
    """Starts an app's console, and returns the link that it prints."""
    tasks = []

    async def start(app, broker=url):
        tasks.append(asyncio.create_task(serve_console(app, Service(app, broker))))
        printed = []

        def link():
            if tasks[-1].done():
                tasks[-1].result()
            printed.append(capsys.readouterr().out)
            return re.search(r"http://\S+", "".join(printed))

        await until(link)
        return link()[0]

    yield start
    for task in tasks:
        task.cancel()
        await asyncio.wait([task])
