"""Writes sqlite-format-1.db.gz. Run it with the Python of a checkout of the release 16a1294.

The app `billing` consumes the numbers in `orders`. In the file:

- 0 was handled, 1 and 2 are dead letters, and "x" is invalid;
- 3 was a dead letter and was discarded, and 4 was one and has been replayed, but not yet handled;
- 5 waits in the retry topic after one try, and is due;
- 6 has failed twice in place, and 7 waits behind it with the same key;
- 8 has never been fetched.
"""

import asyncio
import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from redrive import App, DeadLetter, Policy, Retry, RetryLater, Rule

app = App("billing", redact=lambda text: re.sub(r'File "[^"]*/', 'File "', text))
tries = Counter()
policy = Policy(Rule(ValueError, DeadLetter()), Rule(KeyError, RetryLater(5, 5)), Rule(IndexError, Retry(9, 1)))


@app.consumer("orders", policy=policy)
async def handle(number: int):
    tries[number] += 1
    if number:
        raise {5: KeyError, 6: IndexError}.get(number, ValueError)(f"order {number} failed")


async def consume(url):
    async with app.running(url):
        for value in [*range(8), "x"]:
            await app.publish("orders", value, key=str(6 if value == 7 else value), headers={"tenant": "a"})
        while tries[6] < 2:
            await asyncio.sleep(0.01)


async def publish_last(url):
    async with (shop := App("shop")).running(url):
        await shop.publish("orders", 8)


def dlq(url, verb, *arguments):
    command = [sys.executable, "-m", "redrive", "dlq", verb, "write_sqlite_file:app", "--broker", url, *arguments]
    return subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(folder):
    url = f"sqlite:///{folder}/broker.db"
    asyncio.run(consume(url))
    asyncio.run(publish_last(url))
    dlq(url, "discard", "--key", "3", "--yes", "--by", "operator")
    dlq(url, "replay", "--key", "4", "--yes", "--by", "operator")
    letters = [json.loads(line) for line in dlq(url, "list", "--json").splitlines()]
    with closing(sqlite3.connect(f"{folder}/broker.db")) as connection:
        connection.execute("VACUUM")
    here = Path(__file__).parent
    (here / "sqlite-format-1.db.gz").write_bytes(gzip.compress(Path(folder, "broker.db").read_bytes()))
    (here / "sqlite-format-1.json").write_text(json.dumps(letters, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
