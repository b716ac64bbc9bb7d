"""Django keeps a connection for each thread, and never reopens one that the server has dropped."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

WORKER = Path(__file__).with_name("django_worker.py")


@pytest.mark.parametrize("backlog", [1, 500])
def test_work_goes_on_after_every_connection_is_dropped(postgres_database, tmp_path, backlog):
    command = [sys.executable, WORKER, postgres_database, f"sqlite:///{tmp_path}/broker.db", str(backlog)]
    report = json.loads(subprocess.check_output(command, timeout=50))
    print(report)
    assert report["dropped"] == 32
    assert report["failures"] > 0
