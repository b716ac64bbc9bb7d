"""Google's Firestore emulator, which the tools start but cannot install."""

import os
import subprocess
import sys

import pytest

from tools.check import ROOT
from tools.servers import Firestore, ServerError, firestore

ROUND_TRIP = """
import os
assert os.environ["FIRESTORE_EMULATOR_HOST"].startswith("127.0.0.1:") and os.environ["NO_GCE_CHECK"] == "true"
from google.auth.credentials import AnonymousCredentials
from google.cloud.firestore_v1 import Client
document = Client(project="test", credentials=AnonymousCredentials()).document("cases/one")
document.set({"region": "W"}, timeout=60)
print(document.get(timeout=60).to_dict())
"""


def test_a_command_reaches_the_emulator_where_it_is_installed():
    command = [sys.executable, "-m", "tools.servers", "firestore", "--", sys.executable, "-c", ROUND_TRIP]
    unset = ("FIRESTORE_EMULATOR_HOST", "NO_GCE_CHECK")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    if firestore.JAR.exists():
        assert (done.returncode, done.stdout) == (0, "{'region': 'W'}\n"), done.stderr
    else:
        assert done.returncode == 1 and firestore.PACKAGE in done.stderr


def test_a_missing_emulator_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(firestore, "JAR", tmp_path / "missing.jar")
    with pytest.raises(ServerError, match=firestore.PACKAGE), Firestore():
        pass
