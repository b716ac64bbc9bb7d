"""Google's Firestore emulator, where its package is installed."""

import os
from pathlib import Path

from tools.servers.maven import java
from tools.servers.process import Daemon, ServerError
from tools.servers.server import HOST, ProcessServer

PACKAGE = "google-cloud-cli-firestore-emulator"
JAR = Path("/usr/lib/google-cloud-sdk/platform/cloud-firestore-emulator/cloud-firestore-emulator.jar")

_MAIN_CLASS = "com.google.cloud.datastore.emulator.firestore.CloudFirestore"
_JVM_FLAGS = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"]
# This keeps Google's libraries from asking a metadata server for credentials.
_NO_DISCOVERY = {"NO_GCE_CHECK": "true"}


class Firestore(ProcessServer):
    """The Firestore emulator, whose `url` is HOST:PORT. It keeps its data in memory, so a restart empties it."""

    _ready_text = "Dev App Server is now running"

    def variables(self, name: str) -> dict[str, str]:
        """Returns the variables that lead Google's client to the emulator, with no credentials and no proxy."""
        return {"FIRESTORE_EMULATOR_HOST": self.url, "no_grpc_proxy": HOST, **_NO_DISCOVERY}

    def _prepare(self) -> None:
        if not JAR.exists():
            raise ServerError(f"there is no Firestore emulator at {JAR}. Install Google's Debian package {PACKAGE}.")
        self.port = self.claim_port()
        self.url = f"{HOST}:{self.port}"

    def _launch(self) -> Daemon:
        # The jar is run directly and in an empty home, since gcloud would look for credentials.
        command = [str(java()), *_JVM_FLAGS, f"-Duser.home={self.folder}", "-cp", str(JAR), _MAIN_CLASS, "start"]
        environment = {"PATH": os.defpath, "HOME": str(self.folder), **_NO_DISCOVERY}
        return Daemon([*command, f"--host={HOST}", f"--port={self.port}"], self.folder, env=environment)
