"""The requests that the console's page makes, in turn, to a console in a process of its own."""

import json
import signal
import subprocess
import sys
import time
import urllib.parse
import urllib.request

from benchmarks.commands.shell import REDRIVE, TARGET, timing


class Page:
    def __init__(self, link, shell):
        self._address, self._token = link.strip().split("/#token=")
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._shell = shell
        self._began = time.perf_counter()

    def ask(self, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Authorization": f"Bearer {self._token}"}
        with self._opener.open(urllib.request.Request(f"{self._address}/api/{path}", data, headers)) as reply:
            return json.load(reply)

    def until(self, path, condition):
        while not condition(reply := self.ask(path)):
            time.sleep(0.1)
        return reply

    def lap(self, figure):
        self._shell.note(figure, (now := time.perf_counter()) - self._began)
        self._began = now

    def first_rows(self, **search):
        listing = self.until(f"scans/{self.ask('scans', search)['id']}", lambda it: it["lines"] or it["done"])
        return listing["id"], listing["lines"][0]

    def all_rows(self, scan, expected):
        listing = self.until(f"scans/{scan}", lambda it: it["done"])
        if listing["total"] != expected:
            raise RuntimeError(f"The console found {listing['total']:,} of {expected:,} letters: {listing['fault']}")
        return listing

    def open(self, scan, line):
        query = urllib.parse.urlencode({"scan": scan, "id": line["id"], "consumer": line["consumer"]})
        if not self.ask(f"letter?{query}")["traceback"]:
            raise RuntimeError("The letter was opened without its traceback.")


def visit(job, meter):
    size, command = job["size"], (sys.executable, "-u", *REDRIVE[1:], "console", TARGET)
    with timing(job, meter) as shell, shell.started(*command, stdout=subprocess.PIPE) as process:
        page = Page(next(line for line in process.stdout if b"#token=" in line).decode(), shell)
        scan, line = page.first_rows(fresh=True)
        page.lap("first")
        page.open(scan, line)
        page.lap("open_while_reading")
        listing = page.all_rows(scan, size)
        page.lap("rest")
        if listing["holding"] != size:
            raise RuntimeError(f"{listing['holding']:,} of the {size:,} letters hold a key, and all of them should.")
        # The newest letter is the last in a RabbitMQ queue.
        page.open(scan, listing["lines"][0])
        page.lap("open")
        page.ask(f"scans/{scan}?cause={listing['causes'][0]['id']}&page=1")
        page.lap("page")

        search, _ = page.first_rows(text="NO PRICE", fresh=False)
        page.lap("search_first")
        page.all_rows(search, size)
        page.lap("search_rest")

        page.ask("jobs", {"verb": "discard", "scan": scan, "count": size})
        ended = page.until("state", lambda state: not state["job"]["running"])["job"]
        if ended["done"] != size:
            raise RuntimeError(f"The discard ended as {ended}, and should have taken {size:,}.")
        page.lap("discard")
        process.send_signal(signal.SIGINT)
        shell.wait_for(process)
