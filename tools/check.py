"""The one test command: `python -m tools.check [pytest arguments]`. Runs every step, and fails if any failed."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parent.parent


def steps(pytest_arguments: Sequence[str]) -> dict[str, list[str]]:
    """Returns the command of each check, by name."""
    servers = [sys.executable, "-m", "tools.servers", "kafka", "rabbitmq", "postgres", "--"]
    return {
        "ruff check": ["ruff", "check"],
        "ruff format": ["ruff", "format", "--check"],
        "mypy": ["mypy"],
        "lint-imports": ["lint-imports"],
        "site": [sys.executable, "-m", "tools.site"],
        "browser": [sys.executable, "-m", "tools.browser"],
        # Most tests wait on I/O, so six workers pay even on two cores.
        "pytest": [*servers, "pytest", "-n", "6", "--dist", "loadgroup", *pytest_arguments],
    }


def run(commands: Mapping[str, Sequence[str]]) -> int:
    """Runs every command, and returns the exit status: 1 if any failed."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # The tests start hundreds of processes, each of which would compile every module afresh.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    # No test's Kafka works hard enough to repay the time that Java's optimising compiler takes.
    environment.setdefault("KAFKA_JVM_FLAGS", "-XX:TieredStopAtLevel=1")
    failed = []
    for name, command in commands.items():
        print(f"== {name}", flush=True)
        if subprocess.run(command, cwd=ROOT, env=environment).returncode:
            failed.append(name)
    print(f"== Failed: {', '.join(failed)}" if failed else "== All passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(run(steps(sys.argv[1:])))
