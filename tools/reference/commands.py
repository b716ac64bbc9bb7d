"""Writes the command reference from the command line's own help."""

import re

from cyclopts import App

from redrive.cli.menu import build_parser

_OPENING = """# Commands

This page lists every command with its arguments and options, as `redrive COMMAND --help` does.
[The command line](cli.md) explains what they share: targets, broker options, exit statuses and logs.

"""


def page() -> str:
    """Returns the page."""
    parser = build_parser()
    _pass_defaults_down(parser)
    # The full list of contents would repeat the list of commands that follows it.
    text = parser.generate_docs().partition("**Commands**:\n\n")[2]
    # Help is plain text, in which Markdown must not take a star for emphasis.
    return _OPENING + re.sub(r"(?<=[_ ])\*(?= [a-z])", r"\\*", text).strip() + "\n"


def _pass_defaults_down(group: App) -> None:
    """Without this, cyclopts gives a nested command flags that the parser does not have, such as --no-json."""
    for name in group:
        if not name.startswith("-"):
            group[name].default_parameter = group[name].default_parameter or group.default_parameter
            _pass_defaults_down(group[name])
