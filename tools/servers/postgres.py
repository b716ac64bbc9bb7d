"""PostgreSQL from conda-forge. It trusts whoever connects, and keeps its default durability."""

import os
import pwd
import signal
from pathlib import Path
from typing import Any

from tools.servers.install import IS_ROOT, from_conda_forge
from tools.servers.process import Daemon, output_of
from tools.servers.server import HOST, ProcessServer

VERSION = "18"


def unprivileged(folder: Path) -> dict[str, Any]:
    """Return the `subprocess` options for a server that refuses to run as root, and give its user the folder."""
    if not IS_ROOT:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Postgres(ProcessServer):
    """A PostgreSQL server, whose `url` logs in as the superuser."""

    _ready_text = "database system is ready to accept connections"
    _stop_signal = signal.SIGINT  # SIGTERM would wait for clients to leave.
    # The server then recovers as after a crash, but no backend or shared memory is left behind, as with SIGKILL.
    _kill_signal = signal.SIGQUIT

    def _prepare(self) -> None:
        self._bin = from_conda_forge("postgresql", VERSION) / "bin"
        self.port = self.claim_port()
        self.url = f"postgresql://postgres@{HOST}:{self.port}/postgres"
        self._options: dict[str, Any] = {"cwd": self.folder, "env": {"PGDATA": "data", "PATH": os.defpath}}
        self._options |= unprivileged(self.folder)
        output_of(
            [self._bin / "initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"],
            **self._options,
        )

    def _launch(self) -> Daemon:
        settings = [f"--listen_addresses={HOST}", f"--port={self.port}", "--unix_socket_directories="]
        return Daemon([self._bin / "postgres", *settings, "--max_connections=300"], self.folder, **self._options)
