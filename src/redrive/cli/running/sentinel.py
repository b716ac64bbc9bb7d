"""The watchdog's other half, run as a script. It imports little, since every consumer process has one."""

import os
import select
import signal
import sys
import time

TICK = 0.25
_TIME_TO_ANSWER = 2.0


def alarm() -> int:
    """Returns the signal that tells a process that its event loop is blocked."""
    return signal.SIGXCPU


def watch(parent: int, supervisor: int, time_as_orphan: float) -> None:
    """Signals `parent` when its heartbeats stop, and kills it if that has no effect."""
    # Time is counted in ticks, so a pause of the whole machine or container counts as one.
    left, alarmed = float("inf"), False
    orphaned_at = None
    while os.getppid() == parent:
        if select.select([0], [], [], TICK)[0]:
            if not (lines := os.read(0, 2**16).split()):
                return
            left = float(lines[-1]) + 2 * TICK
        elif not _is_stopped(parent):
            left -= TICK
        if orphaned_at is None and time_as_orphan != float("inf") and _is_gone(supervisor):
            orphaned_at = time.monotonic()
        if orphaned_at is not None and time.monotonic() - orphaned_at > time_as_orphan:
            os.kill(parent, signal.SIGKILL)
            return
        if left < 0 and alarmed:
            try:
                os.write(2, b"Native code has blocked the event loop of process %d, which is killed.\n" % parent)
            finally:
                os.kill(parent, signal.SIGKILL)
            return
        if left < 0:
            os.kill(parent, alarm())
            left, alarmed = _TIME_TO_ANSWER, True


def _is_gone(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return True
    return False


def _is_stopped(pid: int) -> bool:
    """Returns whether SIGSTOP or a debugger has stopped the process."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].split()[0] in (b"T", b"t")
    except OSError:
        with os.popen(f"ps -o stat= -p {pid}") as listing:
            return listing.read().lstrip().startswith("T")


if __name__ == "__main__":
    # A service manager signals every process of the unit, and the drain still needs watching.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    watch(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
