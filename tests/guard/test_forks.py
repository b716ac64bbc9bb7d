"""Guards in a forked child. Each case runs in an interpreter of its own, since pytest's is not safe to fork."""

import subprocess
import sys

PRELUDE = """
import os, signal, threading, time
from pathlib import Path
from redrive.guard import Guard, LiveSettings

def fork():
    if pid := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    signal.alarm(30)
"""


def output_of(source, folder):
    return subprocess.check_output([sys.executable, "-c", PRELUDE + source], cwd=folder, text=True).split()


def test_a_child_waits_for_no_lock_or_thread_of_its_parent(tmp_path):
    source = """
from redrive.guard import guard as module

Path("guards.toml").write_text("")
users = Guard("users", concurrency=1, timeout=30, fallback=lambda failure: "fallback")
users(int)()  # This leaves an idle thread.
with LiveSettings("guards.toml", users) as settings:
    core, held = users._core, threading.Event()

    def hold():
        with module._lock, core.lock, core.log._lock, core.plan.bulkhead._lock, settings._lock:
            held.set()
            time.sleep(120)

    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    fork()
    print(users(lambda: "called")(), users(lambda: 1 / 0)())
    with settings:
        Path("guards.toml").write_text("[guards.users]\\ntimeout = 7")
        while users.snapshot().settings.timeout != 7:
            time.sleep(0.01)
"""
    assert output_of(source, tmp_path) == ["called", "fallback"]


def test_a_call_that_ends_in_the_child_frees_no_extra_slot(tmp_path):
    source = """
users = Guard("users", concurrency=1)
users(fork)()
print(users.snapshot().running)
"""
    assert output_of(source, tmp_path) == ["0"]
