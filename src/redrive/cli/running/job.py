"""What `run` was asked to do. A supervisor sends it to each worker, which keeps secrets out of their arguments."""

import os
from collections.abc import Coroutine
from typing import Any

from msgspec import Struct

from redrive.cli.blame import blame
from redrive.cli.exits import Exit, Failed
from redrive.cli.logs import LogFormat, LogLevel, configure_logs
from redrive.cli.loop import run_loop
from redrive.cli.signals import on_stop_signals
from redrive.cli.target import app_of, load_service
from redrive.errors import ConfigError
from redrive.runtime import Topology
from redrive.service import Service, ServiceOptions
from redrive.telemetry.logs import logger


class Job(Struct, frozen=True):
    """The arguments of `redrive run`."""

    target: str
    overrides: ServiceOptions
    options: list[str] | None
    topology: Topology
    until_idle: bool
    max_wait: float | None
    log_level: LogLevel
    log_format: LogFormat

    def load(self) -> Service:
        """Sets up logging, imports the target and checks that it can do this job."""
        with on_stop_signals(_abandon_loading, _abandon_loading):
            configure_logs(self.log_level, self.log_format)
            service = load_service(self.target, self.overrides, self.options)
        if self.until_idle or not service.web:
            app_of(service, self.target)
        if service.web and not service.http:
            raise ConfigError(f"{self.target} serves HTTP but names no address. Pass --http PORT.")
        return service

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        """Runs `main` on a new event loop, and turns any error into `Failed`."""
        try:
            run_loop(main)
        except Failed:
            raise
        except Exception as error:
            logger.debug("The traceback of the error that follows", exc_info=True)
            status = Exit.USAGE if isinstance(error, ConfigError) else Exit.FAILED
            raise Failed(blame(error, f"Running {self.target}"), status) from None


def _abandon_loading(*_: object) -> None:
    """Exits at once. Nothing has been fetched yet, so there is nothing to drain."""
    os._exit(Exit.OK)
