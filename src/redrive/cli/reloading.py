"""`redrive run --reload`: runs the same command in a child process, and replaces it when a source file changes."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from redrive.cli.exits import Exit, Failed
from redrive.cli.signals import on_stop_signals
from redrive.errors import ConfigError
from redrive.extras import needs_extra
from redrive.telemetry.logs import logger

# This names the child's end of a pipe. The parent closes the other end to stop it, and so does the parent's death.
_PIPE_VARIABLE = "REDRIVE_RELOAD_PIPE"
_CHECK_CHILD_EVERY_MS = 200


def follow_reloader() -> bool:
    """Returns whether this process is a reloader's child. If so, it will drain when the reloader lets go of it."""
    if (pipe := os.environ.pop(_PIPE_VARIABLE, None)) is None:
        return False
    os.set_inheritable(int(pipe), False)

    def stop_when_closed() -> None:
        os.read(int(pipe), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_closed, name="redrive-reload", daemon=True).start()
    return True


class _Child:
    """One run of the command. It has a session of its own, so that Ctrl-C reaches it only through the reloader."""

    def __init__(self) -> None:
        theirs, self._pipe = os.pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "redrive", *sys.argv[1:]],
            env=os.environ | {_PIPE_VARIABLE: str(theirs)},
            pass_fds=[theirs],
            start_new_session=True,
        )
        os.close(theirs)

    def drain(self) -> int:
        """Lets running handlers finish, ends whatever the child leaves behind, and returns its exit status."""
        os.close(self._pipe)
        status = self.process.wait()
        self.kill()
        return status

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group that holds only zombies.
            os.killpg(self.process.pid, signal.SIGKILL)


class Reloader:
    """Keeps a child running the latest source. It imports none of that source, so no mistake in it can end it."""

    def __init__(self, target: str) -> None:
        self._folders = _folders_to_watch(target)
        self._child: _Child | None = None
        self._stop = threading.Event()

    def run(self) -> None:
        """Runs until a stop signal."""
        if os.name != "posix":
            raise ConfigError("--reload needs Linux or macOS.")
        with on_stop_signals(self._stop.set, self._exit_at_once):
            try:
                self._watch()
            finally:
                status = self._drain()
        # A child that is stopped before it has set up its signal handlers has nothing to drain.
        if status not in (Exit.OK, -signal.SIGTERM):
            raise Failed(f"The app ended with status {status}.")

    def _watch(self) -> None:
        with needs_extra("reload"):
            import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        batches = watchfiles.watch(
            *self._folders,
            watch_filter=watchfiles.PythonFilter(),
            stop_event=self._stop,
            rust_timeout=_CHECK_CHILD_EVERY_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        logger.info("Watching %s for changes", " and ".join(map(str, self._folders)))
        # The first child starts only once the watch is in place, so that no change is missed.
        for number, changes in enumerate(batches):
            if changes or number == 0:
                self._restart(sorted({path for _, path in changes}))
            elif self._child and self._child.process.poll() is not None:
                logger.warning("The app ended with status %d, and starts again when a file changes", self._drain())

    def _restart(self, changed: list[str]) -> None:
        if changed:
            logger.info("Restarting, since %s changed", changed[0])
        self._drain()
        for path in changed:
            # Python would reuse the bytecode of a file that kept its size and was saved twice in one second.
            with suppress(OSError):
                os.unlink(cache_from_source(path))
        if not self._stop.is_set():
            self._child = _Child()

    def _drain(self) -> int:
        status = self._child.drain() if self._child else Exit.OK
        self._child = None
        return status

    def _exit_at_once(self, signal_number: int) -> None:
        if self._child:
            self._child.kill()
        os._exit(128 + signal_number)


def _folders_to_watch(target: str) -> list[Path]:
    """Returns the working folder, and the folder of a target's file that lies outside it."""
    here, file = Path.cwd(), Path(target.rpartition(":")[0]).resolve()
    return [here, file.parent] if file.is_file() and not file.is_relative_to(here) else [here]
