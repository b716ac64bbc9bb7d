"""AsyncAPI's own JSON Schema, from its makers' npm package. `python -m tools.asyncapi` installs it, and says where."""

import os
from pathlib import Path

from tools.servers.install import installed, program
from tools.servers.process import output_of

VERSION = "6.11.1"


def schema_file() -> Path:
    """Returns the schema of AsyncAPI 3.0, which is installed on first use."""

    def install(folder: Path) -> None:
        npm = program("npm", "nodejs", "22")
        # npm is a script, which looks for `node` on the PATH.
        environment = os.environ | {"PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"}
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]
        output_of([npm, "install", "--prefix", folder, *flags, f"@asyncapi/specs@{VERSION}"], env=environment)

    folder = installed(f"asyncapi-specs-{VERSION}", install)
    return folder / "node_modules/@asyncapi/specs/schemas/3.0.0-without-$id.json"


if __name__ == "__main__":
    print(schema_file())
