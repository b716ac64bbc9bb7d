"""PgBouncer in transaction mode. It comes from the PATH or else from Debian, since conda-forge has no build."""

import os
import shutil
import sysconfig
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from tools.servers.install import installed
from tools.servers.postgres import unprivileged
from tools.servers.process import Daemon, ServerError, output_of
from tools.servers.server import HOST, ProcessServer


class PgBouncer(ProcessServer):
    """A pooler for every database on the server at `postgres_url`. `url` is that URL with the pooler's address.

    It hands out its server connections in turn, so a client that relies on session state soon fails.
    """

    _ready_text = "process up"

    def __init__(self, postgres_url: str) -> None:
        self._postgres = urlsplit(postgres_url)

    def _prepare(self) -> None:
        self._program = shutil.which("pgbouncer")
        self._environment = {"PATH": os.defpath}
        if not self._program:
            root = installed("pgbouncer", _unpack_from_debian)
            self._program = str(root / "usr/sbin/pgbouncer")
            self._environment["LD_LIBRARY_PATH"] = str(root / "usr/lib" / sysconfig.get_config_var("MULTIARCH"))
        self.port = self.claim_port()
        server = self._postgres
        self.url = server._replace(netloc=f"{server.username}@{HOST}:{self.port}").geturl()
        (self.folder / "users.txt").write_text(f'"{server.username}" "{server.password or ""}"\n')
        settings = [
            "[databases]",
            f"* = host={server.hostname} port={server.port or 5432}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = trust",
            "auth_file = users.txt",
            "pool_mode = transaction",
            "server_round_robin = 1",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(settings) + "\n")

    def _launch(self) -> Daemon:
        command = [str(self._program), "pgbouncer.ini"]
        return Daemon(command, self.folder, env=self._environment, **unprivileged(self.folder))


def _unpack_from_debian(root: Path) -> None:
    """Unpack the package and the libraries that this machine lacks. That needs no root, and starts no service."""
    if not shutil.which("apt-get"):
        raise ServerError("pgbouncer is not on the PATH, and there is no apt-get to fetch it. Install it first.")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in ("lists", "archives"):
            Path(scratch, folder, "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        output_of([*apt, "update"])
        download = ["install", "--download-only", "--reinstall", "--no-install-recommends", "-oDebug::NoLocking=1"]
        output_of([*apt, *download, "pgbouncer"])
        for package in Path(scratch, "archives").glob("*.deb"):
            output_of(["dpkg-deb", "--extract", package, root])
