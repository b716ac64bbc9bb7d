"""`python conda.py PREFIX SPEC` installs a conda-forge package and all that it needs."""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, spec: str) -> None:
    """Installs the package and its dependencies into `prefix`."""
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
    # The work is done. Leaving at once keeps rattler's threads from running while the interpreter shuts down.
    os._exit(0)
