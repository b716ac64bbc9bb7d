"""The app that the workers run, under the default policy. It writes each success to a named pipe."""

import asyncio
import os

from redrive import App, Message
from tools.chaos.journal import ENTRY, PIPE_VARIABLE
from tools.chaos.messages import GROUP, TOPIC, always_fails, fails_once

_WORK = 0.005


def build() -> App:
    app, pid = App(GROUP), os.getpid()
    journal = os.open(os.environ.get(PIPE_VARIABLE, os.devnull), os.O_WRONLY)

    @app.consumer(TOPIC)
    async def handle(number: int, message: Message) -> None:
        await asyncio.sleep(_WORK)
        if always_fails(number) or (fails_once(number) and message.attempt == 1):
            raise ValueError("refused")
        os.write(journal, ENTRY.pack(pid, number))

    return app
