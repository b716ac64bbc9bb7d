"""Caddy, as a reverse proxy that ends TLS and signs people in."""

import os
from collections.abc import Mapping

from tools.servers.certificates import Certificates
from tools.servers.install import program
from tools.servers.process import Daemon, output_of
from tools.servers.server import HOST, ProcessServer


class Caddy(ProcessServer):
    """A proxy at `url` for whatever listens on `upstream_port`. It names the user in `X-Forwarded-User`.

    `users` maps names to passwords. The proxy's certificate is signed by `certificates.ca`.
    """

    _ready_text = "serving initial configuration"

    def __init__(self, users: Mapping[str, str]) -> None:
        self._users = users

    def _prepare(self) -> None:
        self._program = str(program("caddy", "caddy", "2.11"))
        self.port, self.upstream_port = self.claim_port(), self.claim_port()
        self.url = f"https://{HOST}:{self.port}"
        self.certificates = Certificates(self.folder)
        hashing = [self._program, "hash-password", "--bcrypt-cost", "4", "--plaintext"]
        settings = [
            "{",
            "admin off",
            "auto_https off",
            "ocsp_stapling off",
            "servers {",
            "protocols h1 h2",
            "}",
            "}",
            f"{self.url} {{",
            f"bind {HOST}",
            f"tls {self.certificates.server_cert} {self.certificates.server_key}",
            "basic_auth {",
            *(f"{name} {output_of([*hashing, password]).strip()}" for name, password in self._users.items()),
            "}",
            f"reverse_proxy {HOST}:{self.upstream_port} {{",
            "header_up X-Forwarded-User {http.auth.user.id}",
            "}",
            "}",
        ]
        (self.folder / "Caddyfile").write_text("\n".join(settings) + "\n")

    def _launch(self) -> Daemon:
        environment = {"PATH": os.defpath, "HOME": str(self.folder)}
        return Daemon([self._program, "run", "--config", "Caddyfile"], self.folder, env=environment)
