"""Stands in for the tenants' endpoints. Acme is down until Globex has had both of its webhooks."""

from http.server import BaseHTTPRequestHandler, HTTPServer

received: list[str] = []


class Endpoint(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_down = self.path == "/acme" and received.count("/globex") < 2
        if not is_down:
            received.append(self.path)
            print("received", self.path, body.decode(), flush=True)
        self.send_response(503 if is_down else 204)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", 8001), Endpoint).serve_forever()
