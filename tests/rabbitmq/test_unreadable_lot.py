"""Reading a lot takes a publish. Where that is not possible, the dead letters are still listed."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from redrive.console.listing import Listing
from redrive.console.snapshot import Snapshot
from redrive.deadletters import DeadLetters, Filter
from redrive.rabbitmq import Queue
from tests.rabbitmq.support import NO_RETRY, Other, fail

pytestmark = pytest.mark.xdist_group("own-rabbitmq")

APP = """
from redrive import App

app = App("g")

@app.consumer({source!r})
async def record(body: bytes): ...
"""


@contextmanager
def during_an_alarm(server):
    server.ctl("set_vm_memory_high_watermark", "0")
    try:
        yield server.url, "blocked publishing"
    finally:
        server.ctl("set_vm_memory_high_watermark", "0.6")


@contextmanager
def without_write_permission(server):
    server.ctl("add_user", "onlooker", server.password)
    server.ctl("set_permissions", "onlooker", r"\.lock$", "^$", ".*")
    yield server.url.replace(f"//{server.username}:", "//onlooker:"), "ACCESS_REFUSED"


@pytest.mark.parametrize("obstacle", [during_an_alarm, without_write_permission])
async def test_letters_are_listed_and_what_is_parked_is_unknown(own_server, own, obstacle, tmp_path):
    # This server's own consumer time-out is 1 s, and a listing may hold the letter for longer.
    errors = Queue(f"{own.name}.g.error", arguments={"x-consumer-timeout": 1_800_000})
    app = own.app(handler=fail, policy=NO_RETRY, error=errors)
    async with app.running(own.url) as runtime:
        for body in (b"letter", b"parked"):
            await app.publish(own.name, body, key="k")
        await runtime.until_idle()
    [letter] = await own.letters(app)
    (tmp_path / "shop.py").write_text(APP.format(source=own.name))

    with obstacle(own_server) as (url, cause):

        def dlq(verb, *arguments):
            command = [sys.executable, "-m", "redrive", "dlq", verb, "shop:app", *arguments, f"--broker={url}"]
            return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

        for arguments in (["list", "--json"], ["show", letter.id, "--json"], ["export"], ["causes", "--json"]):
            result = dlq(*arguments)
            assert result.returncode == 0 and "is unknown" in result.stderr and cause in result.stderr, result.stderr
            record = json.loads(result.stdout)
            assert letter.id in record.values() and record["parked"] is None and record.get("overtaken") is None
        listed = dlq("list").stdout
        assert letter.id in listed and "overtaken" not in listed
        # It would otherwise say that no letter holds a key.
        assert dlq("release", "--all", "--yes").returncode != 0

        async with Other(url).broker() as broker:
            scan = Listing(Snapshot(DeadLetters(broker, app.consumers), lambda: asyncio.sleep(0)), Filter())
            await asyncio.wait([scan.task])
        page = scan.page(None, 0, 10)
        assert (page["fault"], page["total"], page["overtaken"]) == (None, 1, 0) and cause in page["parked_unknown"][0]
