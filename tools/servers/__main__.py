"""Start the named servers, run a command beside them, stop them and pass on the command's exit status."""

import argparse
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from tools.servers import Firestore, Infinispan, Kafka, Postgres, RabbitMQ, Server, ServerError
from tools.servers.server import in_parallel

SERVERS: dict[str, Callable[[], Server]] = {
    "kafka": Kafka,
    "rabbitmq": RabbitMQ,
    "postgres": Postgres,
    "infinispan": Infinispan,
    "firestore": Firestore,
}


def parse(arguments: list[str]) -> tuple[set[str], list[str]]:
    """Splits the arguments into the servers' names and the command."""
    parser = argparse.ArgumentParser(
        prog="python -m tools.servers", usage="%(prog)s SERVER... -- COMMAND...", description=__doc__
    )
    parser.add_argument("servers", nargs="+", choices=SERVERS, help="each sets a variable, such as KAFKA_URL")
    split = arguments.index("--") if "--" in arguments else len(arguments)
    names, command = parser.parse_args(arguments[:split]).servers, arguments[split + 1 :]
    if not command:
        parser.error("give a command to run after --")
    return set(names), command


def on_stop_signals(handler: Callable[[int], object]) -> None:
    """Sets the handler for SIGINT, SIGTERM and SIGHUP."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # A signal that is ignored, as under nohup, stays ignored.
            signal.signal(number, lambda received, _frame: handler(received))


def run(command: list[str], variables: dict[str, str]) -> int:
    """Runs the command with these extra variables, forwards stop signals to it, and returns its exit status."""
    received: list[int] = []
    on_stop_signals(received.append)  # This comes first, since the command may run before Popen returns.
    child = subprocess.Popen(command, env=os.environ | variables)

    def forward(number: int) -> None:
        # A terminal sends Ctrl-C to the command itself, and a second one would cut its clean-up short.
        if number != signal.SIGINT or not os.isatty(0):
            child.send_signal(number)

    on_stop_signals(forward)
    for number in received:
        child.send_signal(number)
    status = child.wait()
    return status if status >= 0 else 128 - status


def main() -> int:
    """Runs the command line, and returns its exit status."""
    names, command = parse(sys.argv[1:])
    servers = {name: SERVERS[name]() for name in names}
    on_stop_signals(lambda number: sys.exit(128 + number))
    try:
        with ExitStack() as running:
            in_parallel(partial(running.enter_context, server) for server in servers.values())
            return run(command, dict(pair for name in names for pair in servers[name].variables(name).items()))
    except (ServerError, OSError) as error:
        print(f"tools.servers: {error}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 1


if __name__ == "__main__":
    sys.exit(main())
