"""Installs programs into the cache folder, once."""

import fcntl
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from tools.servers.process import ServerError, output_of

IS_ROOT = os.geteuid() == 0
TRIES = 3
CONDA_SCRIPT = Path(__file__).with_name("conda.py")


def cache_folder() -> Path:
    """Returns the folder into which programs are installed."""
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
            _fill(folder, install)
            complete.touch()
    return folder


def _fill(folder: Path, install: Callable[[Path], object]) -> None:
    """Runs an installer. Installers crash and downloads break off, so a failed one begins again in an empty folder."""
    for attempt in range(1, TRIES + 1):
        print(f"Installing {folder.name} into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for path in (folder, folder.parent):
            path.chmod(0o755)
        try:
            install(folder)
        except ServerError as error:
            if attempt == TRIES:
                raise ServerError(f"Installing {folder.name} failed {TRIES} times. The last time, {error}") from None
            print(f"That failed, and will be tried again: {error}", file=sys.stderr)
        else:
            return


def from_conda_forge(package: str, version: str) -> Path:
    """Return the prefix that holds the package."""

    def install(prefix: Path) -> None:
        # A process of its own works whether or not the caller is inside an event loop.
        output_of([sys.executable, "-P", CONDA_SCRIPT, prefix, f"{package} {version}.*"], umask=0o022)
        _check_conda_prefix(prefix, package)

    return installed(f"{package}-{version}", install)


def _check_conda_prefix(prefix: Path, package: str) -> None:
    """Checks that an install is complete, against conda's list of each package's files."""
    records = [json.loads(path.read_bytes()) for path in prefix.glob("conda-meta/*.json")]
    if package not in (record["name"] for record in records):
        raise ServerError(f"the installer left no record of {package} in {prefix}.")
    if missing := [name for record in records for name in record["files"] if not os.path.lexists(prefix / name)]:
        raise ServerError(f"the installer left out {len(missing)} files, such as {prefix / missing[0]}.")


def program(name: str, package: str, version: str) -> Path:
    """Return a program from the PATH, or else from conda-forge."""
    return Path(shutil.which(name) or from_conda_forge(package, version) / "bin" / name)
