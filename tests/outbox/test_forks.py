"""A forked child can use an outbox, and leaves its parent's connections alone."""

import sys

from tests.outbox.test_migrations import engine, url_of  # noqa: F401
from tools.servers.process import output_of

PROGRAM = """
import asyncio, gc, multiprocessing, sys
from redrive.outbox import Outbox

outbox = Outbox(sys.argv[1])

async def count():
    gc.collect()
    async with asyncio.timeout(20), outbox:
        print("child", (await outbox.snapshot()).depth, flush=True)

async def main():
    async with outbox:
        child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(count()))
        child.start()
        child.join()
        print("parent", (await outbox.snapshot()).depth)

asyncio.run(main())
"""


def test_a_child_and_its_parent_each_have_their_own_connection(engine):  # noqa: F811
    assert "child 0\nparent 0" in output_of([sys.executable, "-c", PROGRAM, url_of(engine)])
