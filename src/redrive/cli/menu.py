"""Names every command without importing any, so that `--help` is quick and each command loads only what it needs."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter

from redrive.extras import needs_extra

BUNDLED = "redrive_services"

# For each: its module under `commands`, which holds a function or an App of the command's name, and its summary.
_COMMANDS = {
    "demo": ("demo", "Watch a consumer meet an outage and bad messages."),
    "run": ("run", "Run an app or a bundled service."),
    "publish": ("publish", "Publish JSON Lines, each line as one message."),
    "explain": ("explain", "Show each rule's tries and waits, and what conflicts."),
    "topology": ("topology", "Print, check or create an app's topics and queues."),
    "asyncapi": ("asyncapi", "Write an AsyncAPI document of what an app consumes."),
    "dlq": ("dlq", "Find out why messages failed, and send them again."),
    "rewind": ("rewind", "Run messages again from a point in time, or skip to one."),
    "console": ("console", "Watch an app and its dead letters in a browser."),
    "status": ("control", "Show what an app's running processes are doing."),
    "pause": ("control", "Stop a running consumer from starting messages."),
    "resume": ("control", "End an operator's pause."),
    "retry-now": ("control", "Try a held message now."),
    "dead-letter-now": ("control", "Dead-letter a held message now."),
    "completion": ("completion", "Write a completion script for bash, zsh or fish."),
}


def build_parser() -> App:
    """Returns the parser of the `redrive` command."""
    parser = App(
        name="redrive",
        help="Message consumers that do not lose, reorder or loop on a message.",
        help_format="plaintext",
        default_parameter=Parameter(negative=(), show_default=_shown),
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, (module, summary)) in enumerate(_COMMANDS.items()):
        command = f"redrive.cli.commands.{module}:{name.replace('-', '_')}"
        parser.command(command, name=name, help=summary, sort_key=place)
    for name, module in service_commands().items():
        parser.command(f"{module}:commands", name=name, help=f"Tools of the {name} service.")
    return parser


def _shown(default: object) -> Any:
    """Returns a default as the help shows it. A flag that is off, or an option that is absent, shows none."""
    return str(default) if default else None


def service_commands() -> dict[str, str]:
    """Returns the module of each bundled service that has commands.

    They are found on disk, since importing a service takes long.
    """
    spec = importlib.util.find_spec(BUNDLED)
    folders = (spec and spec.submodule_search_locations) or ()
    packages = sorted(path.parent.name for folder in folders for path in Path(folder).glob("*/commands.py"))
    return {package.replace("_", "-"): f"{BUNDLED}.{package}.commands" for package in packages}


def import_service_commands(name: str) -> None:
    """Imports the commands of the service `name`, if there is one.

    Left to cyclopts, a missing extra would give a traceback.
    """
    if module := service_commands().get(name):
        with needs_extra("services"):
            importlib.import_module(module)
