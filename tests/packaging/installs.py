"""Virtual environments outside the checkout, whose commands run as a user who is not root."""

import os
import re
import shutil
import socket
import subprocess
import time
import tomllib
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tools.servers.install import IS_ROOT, from_conda_forge
from tools.servers.process import output_of

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
UID = 10001
DEADLINE = 90

_AS_USER = {"user": UID, "group": UID, "extra_groups": []} if IS_ROOT else {}


def uv(*arguments, **options):
    return output_of([os.environ.get("UV") or "uv", "--quiet", *arguments], **options)


def python_of(version):
    """conda-forge's, since any user may run it, and it needs nothing of the machine."""
    return from_conda_forge("python", version) / "bin" / "python"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(url, data=None, **headers):
    """The body of a successful reply, or else None."""
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=DEADLINE) as reply:
            return reply.read().decode()
    except OSError:
        return None


class Install:
    """Like the image, it has a working folder that its user cannot write to, and a temporary one that it can."""

    def __init__(self, folder):
        self.venv, self.work, self.scratch = folder / "venv", folder / "app", folder / "tmp"
        self.python = self.venv / "bin" / "python"
        self.work.mkdir()
        self.scratch.mkdir()
        self.scratch.chmod(0o777)
        shutil.copy(ROOT / "examples" / "billing.py", self.work)

    def create(self, version):
        uv("venv", "--python", python_of(version), self.venv)
        return self

    def add(self, *arguments):
        uv("pip", "install", "--python", self.python, *arguments, cwd=self.work)
        return self

    def attempt(self, *command, input="", **variables):
        settings = self._settings(variables)
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=DEADLINE, **settings)

    def run(self, *command, **settings):
        done = self.attempt(*command, **settings)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def running(self, *command, **variables):
        log = self.scratch.parent / f"{time.monotonic_ns()}.log"
        with log.open("wb") as output:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, **pipes, **self._settings(variables))
        with process:
            try:
                yield Started(process, log)
            finally:
                process.kill()

    def _settings(self, variables):
        path = f"{self.venv / 'bin'}{os.pathsep}{os.defpath}"
        basics = {"PATH": path, "HOME": str(self.scratch), "TMPDIR": str(self.scratch), "PYTHONUNBUFFERED": "1"}
        return {"cwd": self.work, "env": basics | variables, **_AS_USER}


class Started:
    def __init__(self, process, log):
        self.process, self.output = process, log.read_text

    def until(self, condition):
        deadline = time.monotonic() + DEADLINE
        while not (result := condition()):
            assert self.process.poll() is None and time.monotonic() < deadline, self.output()
            time.sleep(0.1)
        return result

    def says(self, pattern):
        return self.until(lambda: re.search(pattern, self.output()))

    def stop(self):
        self.process.terminate()
        assert self.process.wait(DEADLINE) == 0, self.output()
