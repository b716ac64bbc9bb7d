"""AsyncAPI's own JSON Schema, from its makers' npm package. `python -m tools.asyncapi` installs it, and says where."""

from pathlib import Path

from tools.npm import npm
from tools.servers.install import installed

VERSION = "6.11.1"


def schema_file() -> Path:
    """Returns the schema of AsyncAPI 3.0, which is installed on first use."""

    def install(folder: Path) -> None:
        npm("install", "--prefix", folder, f"@asyncapi/specs@{VERSION}")

    folder = installed(f"asyncapi-specs-{VERSION}", install)
    return folder / "node_modules/@asyncapi/specs/schemas/3.0.0-without-$id.json"


if __name__ == "__main__":
    print(schema_file())
