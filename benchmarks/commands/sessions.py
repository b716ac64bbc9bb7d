"""What a user types, in turn. Each function is a contender's entry."""

import json
import sys

from benchmarks.commands.shell import REDRIVE, TARGET, timing

_BRIEF = 3


def start_up(job, meter):
    with timing(job, meter) as shell:
        for figure, arguments in job["commands"].items():
            shell.run(sys.executable, *arguments)  # Compiles what has no bytecode yet.
            shell.time(figure, sys.executable, *arguments, times=5)


def publish(job, meter):
    with timing(job, meter) as shell:
        command = ("publish", job["run"], job["file"], "--key", "customer")
        shell.time("publish", *REDRIVE, *command, says=f"Published {job['size']:,} message")


def set_up(job, meter):
    with timing(job, meter) as shell:
        shell.time("explain", *REDRIVE, "explain", TARGET, says="dead-lettered to", times=_BRIEF)
        shell.time("print", *REDRIVE, "topology", TARGET, "print", says=job["run"], times=_BRIEF)
        shell.time("apply", *REDRIVE, "topology", TARGET, "apply", says="in place")
        shell.time("check", *REDRIVE, "topology", TARGET, "check", says="in place")
        shell.time("idle_run", *REDRIVE, "run", TARGET, "--until-idle")


def control(job, meter):
    with timing(job, meter) as shell:
        shell.run(*REDRIVE, "publish", job["run"], job["file"], "--key", "number")
        with shell.started(*REDRIVE, "run", TARGET):
            held = _until_all_are_held(shell, job["size"])
            shell.time("status", *REDRIVE, "status", TARGET, says="more, held for less time", times=_BRIEF)
            shell.time("pause", *REDRIVE, "pause", TARGET, says="is paused")
            shell.time("resume", *REDRIVE, "resume", TARGET, says="is resumed")
            shell.time("dead_letter", *REDRIVE, "dead-letter-now", TARGET, held[0]["id"], "--yes")
            shell.time("retry_all", *REDRIVE, "retry-now", TARGET, "--all")


def _until_all_are_held(shell, count):
    while True:
        try:
            shell.run(*REDRIVE, "status", TARGET, "--json")
        except RuntimeError:  # The app has yet to start.
            continue
        for record in map(json.loads, shell.lines()):
            if record.get("held_count") == count:
                return record["held"]


def letters(job, meter):
    size = job["size"]
    with timing(job, meter) as shell:
        shell.time("list", *REDRIVE, "dlq", "list", TARGET, "--limit", "20", says=f"{size:,} dead letter")
        shell.time("export", *REDRIVE, "dlq", "export", TARGET)
        for exported, line in enumerate(shell.lines(), 1):
            if exported == size:
                last = json.loads(line)["id"]
        if exported != size:
            raise RuntimeError(f"{exported:,} of {size:,} letters were exported.")
        shell.time("show_last", *REDRIVE, "dlq", "show", TARGET, last, says="Traceback")
        shell.time("discard", *REDRIVE, "dlq", "discard", TARGET, "--all", "--yes", says=f"Discarded {size:,} dead")


def demo(job, meter):
    with timing(job, meter) as shell:
        shell.time("demo", *REDRIVE, "demo", says="It balances")
