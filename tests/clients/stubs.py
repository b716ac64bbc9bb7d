"""Loopback servers that speak just enough of a protocol to turn a real client away."""

import json
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from http.client import parse_headers


@contextmanager
def serving(stub):
    """Call `stub(reader, send)` for each connection."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(ConnectionError):
                stub(self.rfile, self.wfile.write)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def hang_up(reader, send):
    pass


def http(status, body=None, headers=(), missing_bytes=0):
    content = body if isinstance(body, bytes) else json.dumps(body or {"error": {"message": "no"}}).encode()
    fields = {"Content-Type": "application/json", "Content-Length": len(content) + missing_bytes, **dict(headers)}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())

    def stub(reader, send):
        reader.readline()
        reader.read(int(parse_headers(reader).get("Content-Length", 0)))
        send(f"HTTP/1.1 {status} Stub\r\nConnection: close\r\n{head}\r\n".encode() + content)

    return stub


def smtp(command, reply):
    """Accept everything but `command`. The greeting's command is the empty string."""

    def stub(reader, send):
        send(f"{reply if command == '' else '220 stub'}\r\n".encode())
        for line in reader:
            usual = "250-stub\r\n250 AUTH PLAIN" if line.startswith(b"ehlo") else "250 ok"
            send(f"{reply if line[:4].decode().upper() == command else usual}\r\n".encode())

    return stub


def resp(error):
    """Answer GET with this error, as Redis and Valkey would."""

    def stub(reader, send):
        for line in reader:
            words = [reader.read(int(reader.readline()[1:]) + 2).strip() for _ in range(int(line[1:]))]
            send(f"-{error}\r\n".encode() if words[0] == b"GET" else b"+OK\r\n")

    return stub


def mysql(code, state="HY000", text="no"):
    """Accept any login, and answer SELECT with this error. With no code, hang up instead."""

    def stub(reader, send):
        def packet(number, payload):
            send(len(payload).to_bytes(3, "little") + bytes([number]) + payload)

        # Protocol 10, a version, a thread id, a salt, and the capabilities PROTOCOL_41 and SECURE_CONNECTION.
        packet(0, b"\x0a8.0.0\0" + bytes(4) + b"saltsalt\0" + struct.pack("<H", 0x8200) + bytes(29))
        while header := reader.read(4):
            if b"SELECT" not in reader.read(int.from_bytes(header[:3], "little")):
                packet(header[3] + 1, bytes(7))
            elif code is None:
                return
            else:
                packet(header[3] + 1, b"\xff" + struct.pack("<H", code) + f"#{state}{text}".encode())

    return stub


def mongodb(reply):
    """Pose as a single server, and answer `insert` with this document."""
    import bson  # The main run imports this module without the `clients` group.

    def stub(reader, send):
        while header := reader.read(16):
            length, request, _, operation = struct.unpack("<4i", header)
            is_insert = b"insert\0" in reader.read(length - 16)
            document = bson.encode(reply if is_insert else {"ok": 1, "ismaster": True, "maxWireVersion": 21})
            # A handshake may come as OP_QUERY, which OP_REPLY answers. The rest are OP_MSG.
            answer, prefix = (1, struct.pack("<iqii", 0, 0, 0, 1)) if operation == 2004 else (2013, bytes(5))
            send(struct.pack("<4i", 16 + len(prefix) + len(document), 0, request, answer) + prefix + document)

    return stub
