"""The app that the workers run, under the default policy. It writes each success to a named pipe."""

import asyncio
import os
from pathlib import Path

from redrive import App, Batch, Message
from tools.chaos.journal import ENTRY, PIPE_VARIABLE
from tools.chaos.messages import GROUP, TOPIC, fails_once, fails_until_mended

MENDED_VARIABLE = "CHAOS_MENDED"
BATCH_VARIABLE = "CHAOS_BATCH"
_WORK = 0.005


def _is_broken(number: int) -> bool:
    return fails_until_mended(number) and number >= int(Path(os.environ[MENDED_VARIABLE]).read_text())


def build() -> App:
    """Builds the app, whose handler fails on the messages that are meant to fail."""
    app, pid = App(GROUP), os.getpid()
    journal = os.open(os.environ.get(PIPE_VARIABLE, os.devnull), os.O_WRONLY)

    async def handle_batch(numbers: list[int], messages: list[Message]) -> None:
        await asyncio.sleep(_WORK)
        for number, message in zip(numbers, messages, strict=True):
            if _is_broken(number) or (fails_once(number) and message.attempt == 1):
                raise ValueError("refused")
        for number in numbers:
            os.write(journal, ENTRY.pack(pid, number))

    async def handle(number: int, message: Message) -> None:
        await handle_batch([number], [message])

    if size := int(os.environ.get(BATCH_VARIABLE, 0)):
        app.consumer(TOPIC, batch=Batch(size))(handle_batch)
    else:
        app.consumer(TOPIC)(handle)

    return app
