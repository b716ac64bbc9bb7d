"""The `redrive` command."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cyclopts import CycloptsError

from redrive.cli.exits import TIME_FOR_EXIT_HANDLERS, Exit, Failed, exit_within
from redrive.cli.menu import build_parser, import_service_commands
from redrive.errors import BrokerUnreachable, ConfigError


def main() -> NoReturn:
    """Runs the command that the process's arguments name, and exits with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A message may hold what the locale cannot spell.
    status = execute(sys.argv[1:])
    exit_within(TIME_FOR_EXIT_HANDLERS, status)
    sys.exit(status)


def execute(arguments: Sequence[str]) -> Exit:
    """Runs one command and returns its exit status. An error becomes a message on standard error."""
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
        import_service_commands(arguments[0] if arguments else "")
        build_parser()(arguments)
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


def _complain(text: str, status: Exit) -> Exit:
    from redrive.cli.terminal import remark

    remark("Error", text)
    return status
