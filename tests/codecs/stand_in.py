"""A loopback stand-in for Confluent's REST API, which keeps what is registered with it."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from redrive.codecs.registry import lookups


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.headers)
        self.server.awake.wait()
        if self.server.authorization not in (None, self.headers["Authorization"]):
            status, answer = 401, {"error_code": 401}
        elif entry := self.server.find(urlsplit(self.path).path.split("/")[1:], body and json.loads(body)):
            status, answer = 200, entry
        else:
            status, answer = 404, {"error_code": 40403, "message": "Not found"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.entries, self.requests, self.authorization = [], [], None
        self.awake = threading.Event()
        self.awake.set()

    def find(self, path, posted):
        match [unquote(part) for part in path]:
            case ["schemas", "ids", number]:
                return self.entry(id=int(number))
            case ["schemas", "guids", guid]:
                return self.entry(guid=guid)
            case ["subjects", subject, "versions", version]:
                return self.entry(subject=subject, version=int(version))
            case ["subjects", subject, "versions"]:
                return self.entry(subject=subject, schema=posted["schema"]) or self.add(subject, **posted)
            case ["subjects", subject]:
                return self.entry(subject=subject, schema=posted["schema"])

    def entry(self, **wanted):
        return next((entry for entry in self.entries if wanted.items() <= entry.items()), None)

    def add(self, subject, **posted):
        number, version = len(self.entries) + 1, 1 + sum(entry["subject"] == subject for entry in self.entries)
        names = {"id": number, "guid": str(uuid.UUID(int=number)), "subject": subject, "version": version}
        self.entries.append(posted | names)
        return self.entries[-1]


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(lookups, "_WAIT_TIMEOUT", 60)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.awake.set()
        server.shutdown()
