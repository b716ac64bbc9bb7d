"""Runs npm: the one on the PATH, or else conda-forge's."""

import os
from pathlib import Path

from tools.servers.install import program
from tools.servers.process import output_of


def npm(*arguments: str | Path) -> None:
    """Runs one npm command, without any package's own scripts."""
    path = program("npm", "nodejs", "22")
    # npm is a script, which looks for `node` on the PATH.
    environment = os.environ | {"PATH": f"{path.parent}{os.pathsep}{os.environ['PATH']}"}
    output_of(
        [path, *arguments, "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"], env=environment
    )
