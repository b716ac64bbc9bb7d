"""The Chromium for the console's tests. `python -m tools.browser` installs one if there is none."""

import os
import shutil
import subprocess
import sys


def chromium_on_path() -> str | None:
    """Returns the path of an installed Chromium or Chrome, if there is one."""
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def install() -> None:
    """Installs Chromium: from Debian when run as root, and otherwise through Playwright."""
    if os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        command = ["apt-get", "install", "-qq", "--no-install-recommends", "chromium"]
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
    else:
        subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)


if __name__ == "__main__" and not chromium_on_path():
    install()
