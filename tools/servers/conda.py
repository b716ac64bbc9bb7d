"""`python conda.py PREFIX SPEC` installs a conda-forge package and all that it needs."""

import asyncio
import sys

import rattler


async def install(prefix: str, spec: str) -> None:
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
