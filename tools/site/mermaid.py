"""Mermaid, from its makers' npm package, so that the site draws its diagrams without asking another host."""

import tarfile
from pathlib import Path

from tools.npm import npm
from tools.servers.install import installed

VERSION = "12.4.0"


def script() -> Path:
    """Returns Mermaid's script, which is installed on first use."""

    def install(folder: Path) -> None:
        # The script holds all that it needs, so the package's many dependencies are not fetched.
        npm("pack", f"mermaid@{VERSION}", "--pack-destination", folder)
        archive = folder / f"mermaid-{VERSION}.tgz"
        with tarfile.open(archive) as package:
            package.extract("package/dist/mermaid.min.js", folder, filter="data")
        archive.unlink()

    return installed(f"mermaid-{VERSION}", install) / "package/dist/mermaid.min.js"
