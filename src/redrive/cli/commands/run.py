"""`redrive run`."""

import os
from contextlib import ExitStack
from typing import Annotated

from cyclopts import Parameter

from redrive.cli.logs import LogFormat, LogLevel, configure_logs
from redrive.cli.parameters import BrokerUrl, Options, StateUrl, TargetName, http_address
from redrive.cli.reloading import Reloader, follow_reloader
from redrive.cli.running.job import Job
from redrive.cli.running.process import Process, grace_of
from redrive.errors import ConfigError
from redrive.runtime import Topology
from redrive.service import Service, ServiceOptions
from redrive.values import optional_seconds

_MOST_WORKERS = 256


def run(
    target: TargetName,
    /,
    *,
    broker: BrokerUrl = None,
    state: StateUrl = None,
    option: Options = None,
    workers: Annotated[int | None, Parameter(metavar="N")] = None,
    reload: bool = False,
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
        workers: Run this many processes, and restart any that dies.
        reload: Drain and start again whenever a Python file in this folder changes. This is for development.
        until_idle: Exit once every message is settled, retries included. It says how many are parked.
        max_wait: With --until-idle: give up after this long, list what is held and exit with status 4.
        topology: Create missing topics and queues, or only check them.
        http: Serve /health/live, /health/ready and /metrics, and a service's own paths. HOST defaults to 127.0.0.1.
        store: Override a service's store.
        log_level: The least level to log.
        log_format: auto is text on a terminal and JSON otherwise.
    """
    if optional_seconds(max_wait, "--max-wait") is not None and not until_idle:
        raise ConfigError("--max-wait limits --until-idle. Add that, or leave it out.")
    if workers is not None and not 1 <= workers <= _MOST_WORKERS:
        raise ConfigError(f"--workers takes a number from 1 to {_MOST_WORKERS}; got {workers}.")
    if reload and until_idle:
        raise ConfigError("--reload runs until it is stopped, and --until-idle does not. Leave one out.")
    overrides = ServiceOptions(broker or None, store, None if http is None else http_address(http), state)
    job = Job(target, overrides, option, topology, until_idle, max_wait, log_level, log_format)
    if reload and not follow_reloader():
        configure_logs(log_level, log_format)
        Reloader(target).run()
        return
    service = job.load()
    job.run(_supervise(job, service, workers) if workers else _serve(job, service))


async def _serve(job: Job, service: Service) -> None:
    await Process(service, job.topology).serve(until_idle=job.until_idle, max_wait=job.max_wait)


async def _supervise(job: Job, service: Service, count: int) -> None:
    from redrive.cli.supervision.supervisor import Supervisor

    if os.name != "posix":
        raise ConfigError("--workers needs Linux or macOS. Here, start several processes of `redrive run` instead.")
    with ExitStack() as stack:
        listener = None
        if service.http:
            from redrive.cli.running.server import bind

            listener = stack.enter_context(bind(*service.http))
        await Supervisor(job, count, grace_of(service), listener).serve()
