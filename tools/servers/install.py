"""Installs programs into the cache folder, once."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from tools.servers.process import output_of

IS_ROOT = os.geteuid() == 0


def cache_folder() -> Path:
    # Root's PostgreSQL runs as another user, who cannot enter root's home.
    cache = "/var/cache" if IS_ROOT else os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(cache) / "redrive-servers"


def installed(name: str, install: Callable[[Path], object]) -> Path:
    """Return the named folder, after filling it if need be. One process installs while the others wait."""
    folder = cache_folder() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Conda packages have their path written into them, so they cannot be built aside and renamed.
        complete = folder / ".complete"
        if not complete.exists():
            print(f"Installing {name} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for path in (folder, folder.parent):
                path.chmod(0o755)
            install(folder)
            complete.touch()
    return folder


def from_conda_forge(package: str, version: str) -> Path:
    """Return the prefix that holds the package."""
    # A process of its own works whether or not the caller is inside an event loop.
    script = [sys.executable, "-P", str(Path(__file__).with_name("conda.py"))]
    return installed(
        f"{package}-{version}", lambda prefix: output_of([*script, prefix, f"{package} {version}.*"], umask=0o022)
    )


def program(name: str, package: str, version: str) -> Path:
    """Return a program from the PATH, or else from conda-forge."""
    return Path(shutil.which(name) or from_conda_forge(package, version) / "bin" / name)
