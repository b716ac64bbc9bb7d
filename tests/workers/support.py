import json
import os
import re
from pathlib import Path

import psutil

from tests.cli.conftest import DEADLINE

APP = """
app = App({topic!r} + "-billing", grace=30)

def note(event):
    with open("notes", "a") as notes:
        notes.write(f"{{os.getpid()}} {{event}}\\n")

@app.consumer({topic!r}, {settings})
async def handle(body: dict):
    n = body["n"]
    note(f"began {{n}}")
    {handler}
    note(f"done {{n}}")
"""
GATED = "while not os.path.exists('gate'): await asyncio.sleep(0.02)"


def write_app(shell, handler="pass", settings="", topic="orders", extra=""):
    shell.write("shop.py", APP.format(topic=topic, handler=handler, settings=settings) + extra)


def publish(shell, numbers, topic="orders"):
    lines = "".join(json.dumps({"n": number}) + "\n" for number in numbers)
    assert shell.run("publish", topic, "--key", "n", input=lines.encode()).returncode == 0


def notes(event):
    """The process and the number of each."""
    lines = Path("notes").read_text().splitlines() if os.path.exists("notes") else []
    return [(int(words[0]), int(words[2])) for line in lines if len(words := line.split()) == 3 and words[1] == event]


def workers(shell):
    """Every worker so far, in the order of their starts."""
    return [int(pid) for pid in re.findall(r"Worker \d+ is process (\d+)", shell.log())]


def until_started(shell, count):
    shell.wait_for(lambda: shell.log().count('"Started') >= count)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def status_of(process):
    return process.wait(DEADLINE)
