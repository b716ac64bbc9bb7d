"""The `redrive` command."""

import importlib.util
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from redrive.cli.exits import TIME_FOR_EXIT_HANDLERS, Exit, Failed, exit_within
from redrive.errors import BrokerUnreachable, ConfigError

# Each names a function or an App in the module of that name under `commands`.
_COMMANDS = {
    "demo": "Watch a consumer meet an outage and bad messages.",
    "run": "Run an app or a bundled service.",
    "publish": "Publish JSON Lines, each line as one message.",
    "explain": "Show each rule's tries and waits, and what conflicts.",
    "topology": "Print, check or create an app's topics and queues.",
    "dlq": "Find out why messages failed, and send them again.",
    "console": "Watch an app and its dead letters in a browser.",
}
# These are functions of `commands.control`.
_CONTROLS = {
    "status": "Show what an app's running processes are doing.",
    "pause": "Stop a running consumer from starting messages.",
    "resume": "End that pause.",
    "retry-now": "Try a held message now.",
    "dead-letter-now": "Dead-letter a held message now.",
}
BUNDLED = "redrive_services"


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A message may hold what the locale cannot spell.
    status = execute(sys.argv[1:])
    exit_within(TIME_FOR_EXIT_HANDLERS, status)
    sys.exit(status)


def execute(arguments: Sequence[str]) -> Exit:
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return Exit.PIPE_CLOSED
    return status


def _dispatch(arguments: Sequence[str]) -> Exit:
    try:
        _parser()(arguments)
    except CycloptsError as error:
        command = " ".join(["redrive", *(error.command_chain or ())])
        return _complain(f"{error}\nSee `{command} --help`.", Exit.USAGE)
    except ConfigError as error:
        return _complain(str(error), Exit.USAGE)
    except BrokerUnreachable as error:
        return _complain(str(error), Exit.BROKER)
    except Failed as error:
        return _complain(str(error), error.status)
    return Exit.OK


def _parser() -> App:
    parser = App(
        name="redrive",
        help="Message consumers that do not lose, reorder or loop on a message.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, summary) in enumerate(_COMMANDS.items()):
        parser.command(f"redrive.cli.commands.{name}:{name}", name=name, help=summary, sort_key=place)
    for place, (name, summary) in enumerate(_CONTROLS.items(), len(_COMMANDS)):
        function = f"redrive.cli.commands.control:{name.replace('-', '_')}"
        parser.command(function, name=name, help=summary, sort_key=place)
    for package in _services_with_commands():
        name = package.replace("_", "-")
        parser.command(f"{BUNDLED}.{package}.commands:commands", name=name, help=f"Tools of the {name} service.")
    return parser


def _services_with_commands() -> list[str]:
    """Found on disk, since importing a service takes long."""
    spec = importlib.util.find_spec(BUNDLED)
    folders = (spec and spec.submodule_search_locations) or ()
    return sorted(path.parent.name for folder in folders for path in Path(folder).glob("*/commands.py"))


def _complain(text: str, status: Exit) -> Exit:
    from redrive.cli.terminal import remark

    remark("Error", text)
    return status
