"""`redrive run`."""

import os
from typing import Annotated

from cyclopts import Parameter

from redrive.cli.blame import blame
from redrive.cli.exits import Exit, Failed
from redrive.cli.logs import LogFormat, LogLevel, configure_logs
from redrive.cli.loop import on_stop_signals, run_loop
from redrive.cli.parameters import BrokerUrl, Options, TargetName, http_address
from redrive.cli.process import Process
from redrive.cli.target import app_of, load_service
from redrive.errors import ConfigError
from redrive.runtime import Topology
from redrive.service import Service, ServiceOptions
from redrive.telemetry.logs import logger
from redrive.values import optional_seconds


def run(
    target: TargetName,
    /,
    *,
    broker: BrokerUrl = None,
    option: Options = None,
    until_idle: bool = False,
    max_wait: Annotated[float | None, Parameter(metavar="SECONDS")] = None,
    topology: Topology = "apply",
    http: Annotated[str | None, Parameter(metavar="[HOST:]PORT")] = None,
    store: Annotated[str | None, Parameter(metavar="URL")] = None,
    log_level: Annotated[LogLevel, Parameter(metavar="LEVEL")] = "info",
    log_format: Annotated[LogFormat, Parameter(metavar="FORMAT")] = "auto",
) -> None:
    """Run an app or a bundled service.

    Args:
        until_idle: Exit once every message is settled, retries included.
        max_wait: With --until-idle: give up after this long, list what is held and exit with status 4.
        topology: Create missing topics and queues, or only check them.
        http: Serve /health/live, /health/ready and /metrics, and a service's own paths. HOST defaults to 127.0.0.1.
        store: Override a service's store.
        log_level: The least level to log.
        log_format: auto is text on a terminal and JSON otherwise.
    """
    if optional_seconds(max_wait, "--max-wait") is not None and not until_idle:
        raise ConfigError("--max-wait limits --until-idle. Add that, or leave it out.")
    overrides = ServiceOptions(broker or None, store, None if http is None else http_address(http))
    with on_stop_signals(_abandon_loading, _abandon_loading):
        configure_logs(log_level, log_format)
        service = load_service(target, overrides, option)
    if until_idle or not service.web:
        app_of(service, target)
    if service.web and not service.http:
        raise ConfigError(f"{target} serves HTTP but names no address. Pass --http PORT.")
    try:
        run_loop(_serve(service, topology, until_idle, max_wait))
    except Failed:
        raise
    except Exception as error:
        logger.debug("The traceback of the error that follows", exc_info=True)
        status = Exit.USAGE if isinstance(error, ConfigError) else Exit.FAILED
        raise Failed(blame(error, f"Running {target}"), status) from None


async def _serve(service: Service, topology: Topology, until_idle: bool, max_wait: float | None) -> None:
    await Process(service, topology).serve(until_idle=until_idle, max_wait=max_wait)


def _abandon_loading(*_: object) -> None:
    """Nothing has been fetched yet, so there is nothing to drain."""
    os._exit(Exit.OK)
