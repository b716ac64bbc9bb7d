"""With `timeout=1`, a loop may be blocked for 3 s."""

import os
import signal
import time

from tests.workers.support import is_gone, notes, publish, status_of, write_app

RUN = ("run", "shop:app", "--until-idle")


def test_a_blocked_loop_ends_the_process_and_the_log_says_where(shell):
    write_app(shell, "time.sleep(3600)", "timeout=1")
    publish(shell, [1])
    assert status_of(shell.start(*RUN)) == 7
    said = shell.records()[-1]["event"]
    assert said.startswith("The handler of orders[") and "blocked the event loop" in said and "shop.py:" in said


def test_so_does_native_code_that_keeps_the_gil(shell):
    write_app(shell, "sum(range(10**15))", "timeout=1")
    publish(shell, [1])
    assert status_of(shell.start(*RUN)) == -signal.SIGKILL
    assert "Native code has blocked the event loop" in shell.log()


def test_slow_handlers_may_keep_one_turn_of_the_loop_for_longer(shell):
    """They all wake at the same moment, and then compute in turn."""
    computes = "await together.wait(); end = time.monotonic() + 0.5\n    while time.monotonic() < end: pass"
    write_app(shell, computes, "timeout=1", extra="together = asyncio.Barrier(10)")
    publish(shell, range(10))
    process = shell.start(*RUN)
    shell.wait_for(lambda: len(notes("done")) >= 10 or process.poll())
    assert process.poll() in (None, 0), shell.log()


def test_a_process_that_was_only_stopped_is_spared(shell):
    write_app(shell, "await asyncio.sleep(0.5)", "timeout=1")
    publish(shell, [1])
    process = shell.start("run", "shop:app")
    shell.wait_for(lambda: notes("began"))
    time.sleep(0.4)
    process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    process.send_signal(signal.SIGCONT)
    shell.wait_for(lambda: notes("done") or process.poll())
    process.terminate()
    assert status_of(process) == 0


def test_a_worker_with_no_timeout_that_keeps_the_gil_does_not_outlive_its_supervisor(shell):
    hurry = "app.grace = 0\nimport redrive.cli.running.process\nredrive.cli.running.process.TIME_TO_CLOSE = 0"
    write_app(shell, "sum(range(10**15))", "timeout=None", extra=hurry)
    publish(shell, [1])
    supervisor = shell.start(*RUN, "--workers", "1")
    [(worker, _)] = shell.wait_for(lambda: notes("began"))
    try:
        supervisor.kill()
        supervisor.wait()
        shell.wait_for(lambda: is_gone(worker))
    finally:
        if not is_gone(worker):
            os.kill(worker, signal.SIGKILL)
