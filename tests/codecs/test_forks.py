"""A forked child asks the schema registry for itself."""

import sys

from tools.servers.process import output_of

PROGRAM = """
import contextlib, os, signal, threading
from redrive.codecs.registry import lookups as module
from redrive.codecs.registry.lookups import Lookups, NotAnswering

lookups = Lookups("The registry")
lookups.answer("known", lambda: "kept")
module._WAIT_TIMEOUT = 0.05
for question in range(4):
    with contextlib.suppress(NotAnswering):
        lookups.answer(question, threading.Event().wait)
with lookups._lock:
    if os.fork() == 0:
        signal.alarm(20)
        module._WAIT_TIMEOUT = 20
        print(lookups.answer("known", lambda: "asked again"), lookups.answer(0, lambda: "answered"), flush=True)
        os._exit(0)
os.wait()
"""


def test_a_child_keeps_the_answers_and_waits_for_none_of_its_parents_threads():
    assert "kept answered" in output_of([sys.executable, "-c", PROGRAM])
