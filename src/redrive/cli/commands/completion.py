"""`redrive completion`."""

from typing import Literal

from redrive.cli.exits import Failed
from redrive.cli.menu import build_parser, import_service_commands, service_commands
from redrive.errors import ConfigError


def completion(shell: Literal["bash", "zsh", "fish"], /, *, install: bool = False) -> None:
    """Write a completion script for bash, zsh or fish.

    Args:
        shell: The shell that will read it.
        install: Save it where that shell finds it, adding a line to ~/.bashrc or ~/.zshrc.
    """
    parser = build_parser()
    for name in service_commands():
        try:
            import_service_commands(name)
        except ConfigError:  # Its extra is not installed.
            del parser[name]
    if not install:
        return print(parser.generate_completion(shell=shell))
    try:
        path = parser.install_completion(shell=shell)
    except OSError as error:
        raise Failed(f"Cannot write {error.filename}: {error.strerror}. Leave out --install to print it.") from None
    return print(f"Saved {path}. Start a new shell to use it.")
