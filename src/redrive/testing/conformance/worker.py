"""The app that scenarios run in processes of their own, under the default policy. Its messages are numbers.

SCENARIO may list numbers that `hang`, that `fail`, that are `bad`, that `kill` the process, that `flush` what has been
settled, that are `gated` until the test opens the gate, and that last `until_stopping`. It may give the seconds of
`work` for each message, the `grace` period, the `timeout`, and `unordered`.

A killer takes the `ways` in turn, one for each death. With numbers that `stick`, it runs on threads.
With a `batch` size, each call handles a list.
"""

import asyncio
import ctypes
import json
import os
import resource
import signal
import time
from collections.abc import Callable
from pathlib import Path

from redrive import App, BadMessage, Batch, Message, Unavailable

scenario = json.loads(os.environ["SCENARIO"])
folder = Path(scenario["folder"])
journal = os.open(folder / "journal", os.O_WRONLY | os.O_APPEND)
app = App(scenario["group"], grace=scenario.get("grace", 20), options=scenario["options"])
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

WAYS: dict[str, Callable[[], object]] = {
    "exit": lambda: os._exit(70),
    "segfault": lambda: ctypes.string_at(0),
    "out-of-memory": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "blocked-loop": lambda: time.sleep(3600),
    "kept-gil": lambda: sum(range(10**15)),
}


def next_way() -> str:
    """Returns the name of the way to die this time, going by the deaths in the journal."""
    ways: list[str] = scenario.get("ways", ["exit"])
    return ways[((folder / "journal").read_bytes().count(b"killing") - 1) % len(ways)]


def note(event: str, number: int, message: Message) -> None:
    """Appends one event to the journal, in a single write so that workers' lines never mix."""
    os.write(journal, json.dumps([os.getpid(), event, number, message.attempt]).encode() + b"\n")


async def handle(number: int, message: Message) -> None:
    """Does to the message whatever the scenario lists its number for."""
    note("began", number, message)
    if number in scenario.get("kill", ()):
        note("killing", number, message)
        WAYS[next_way()]()
    if number in scenario.get("fail", ()):
        note("failed", number, message)
        raise Unavailable("not now", retry_after=3600)
    if number in scenario.get("bad", ()):
        raise BadMessage("it has no price")
    if number in scenario.get("hang", ()):
        await asyncio.Event().wait()
    while number in scenario.get("gated", ()) and not (folder / "gate").exists():
        await asyncio.sleep(0.02)
    assert app.runtime
    while number in scenario.get("until_stopping", ()) and app.runtime.state != "stopping":
        await asyncio.sleep(0.02)
    if number in scenario.get("flush", ()):
        await app.runtime.engines[0].feed.flush()
    await asyncio.sleep(scenario.get("work", 0))
    note("succeeded", number, message)


def handle_on_a_thread(number: int, message: Message) -> None:
    """Blocks its thread on the numbers that `stick`, and succeeds with the others."""
    note("began", number, message)
    if number in scenario["stick"]:
        note("killing", number, message)
        time.sleep(3600)
    note("succeeded", number, message)


async def handle_batch(numbers: list[int], messages: list[Message]) -> None:
    """Handles the messages in turn."""
    for number, message in zip(numbers, messages, strict=True):
        await handle(number, message)


def handle_batch_on_a_thread(numbers: list[int], messages: list[Message]) -> None:
    """Handles the messages in turn, on a thread."""
    for number, message in zip(numbers, messages, strict=True):
        handle_on_a_thread(number, message)


handlers = (handle_batch, handle_batch_on_a_thread) if "batch" in scenario else (handle, handle_on_a_thread)
app.consumer(
    scenario["topic"],
    order=None if scenario.get("unordered") else "key",
    timeout=scenario.get("timeout", 300),
    park_for=scenario["park_for"],
    batch=Batch(scenario["batch"]) if "batch" in scenario else None,
)(handlers["stick" in scenario])
