"""Installs completion, and presses Tab in a real shell."""

import os
import pty
import select
import subprocess
import sys

import pytest

from tools.servers.install import program

VERSIONS = {"bash": "5", "zsh": "5", "fish": "4"}
TYPED = {
    "topo\tshop:app ap\t--defin\t": "topology shop:app apply --definitions",
    "dlq exp\tshop:app --form\tcs\t": "dlq export shop:app --format csv",
    "run shop:app --log-l\twarn\t": "run shop:app --log-level warning",
    "publish orders toda\t": "publish orders today.jsonl",
    "missions send-l\t": "missions send-location",
}
# A package whose entry here is None cannot be imported.
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["aiohttp", "uvicorn", "litestar", "pydantic_settings", "javaproperties"]))
from redrive.cli import main
main()
"""


@pytest.mark.parametrize("name", VERSIONS)
def test_tab_completes_commands_options_choices_and_files(shell, name):
    home, tools = shell.folder, shell.folder / "bin"
    environment = {"HOME": str(home), "PATH": f"{tools}:{os.environ['PATH']}", "TERM": "dumb"}
    (home / "today.jsonl").touch()
    (home / ".zshrc").write_text("autoload -Uz compinit && compinit -u\n")
    assert shell.start("completion", name, "--install", env=environment).wait() == 0
    tools.mkdir()
    (tools / "redrive").write_text('#!/bin/sh\necho "$@" >> completed\n')
    (tools / "redrive").chmod(0o755)
    completed = home / "completed"
    completed.touch()

    keyboard, terminal = pty.openpty()
    started = [program(name, name, VERSIONS[name]), "-i"]
    shell.started.append(subprocess.Popen(started, env=environment, preexec_fn=lambda: os.login_tty(terminal)))

    def lines():
        while select.select([keyboard], [], [], 0)[0]:
            with open(home / "stderr", "ab") as screen:
                screen.write(os.read(keyboard, 2**16))
        return completed.read_text().splitlines()

    try:
        os.write(keyboard, "".join(f"redrive {keys}\n" for keys in TYPED).encode())
        shell.wait_for(lambda: len(lines()) == len(TYPED))
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert completed.read_text().splitlines() == list(TYPED.values())


def without_extras(*arguments):
    return subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, *arguments], capture_output=True, text=True)


def test_the_script_needs_no_extra_and_leaves_out_what_does():
    result = without_extras("completion", "bash")
    assert (result.returncode, result.stderr) == (0, "")
    assert "--port" in result.stdout
    assert "stub-api" not in result.stdout


def test_a_services_command_names_the_extra_that_it_lacks():
    result = without_extras("officer-delta", "send")
    assert result.returncode == 2
    assert "'services' extra" in result.stderr
    assert "Traceback" not in result.stderr
